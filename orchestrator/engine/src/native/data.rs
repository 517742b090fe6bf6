//! Opening a job's splits, each from files or from a dataset, as one set of data.

use orchestrator_config::options::parts::SplitSource;
use orchestrator_plugin::boundary::dtype_of;
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{DType, DataDescription, FieldDescription};

use super::Native;
use super::files::{self, Collate};
use super::splits::{self, Construct};
use crate::parts::{BatchSource, Data, Draw, Field, Result, Stop};

impl Native<'_> {
    /// As [`Parts::data`](crate::parts::Parts::data), for a host that has datasets of its own
    /// beside the plugins, and `collate` functions.
    pub fn data_with(
        &self,
        wanted: &[String],
        origin: Option<&Origin>,
        construct: Construct,
        collate_of: &dyn Fn(&str) -> Result<Option<Collate>>,
    ) -> Result<Data> {
        let (experiment, job) = (self.experiment, &self.assignment.job);
        let learnt = origin.filter(|_| matches!(job, Job::Evaluate { .. } | Job::Predict { .. }));
        let is_files =
            |name: &str| experiment.data.get(name).and_then(SplitSource::files).is_some();
        let (of_files, others): (Vec<_>, Vec<_>) =
            wanted.iter().cloned().partition(|it| is_files(it));
        let (datasets, declared) = splits::open(experiment, &others, construct)?;
        // Train describes the data, or else the first split that there is.
        let leader = if experiment.data.contains_key("train") { "train" } else { &wanted[0] };
        let mut description = match learnt {
            Some(origin) => origin.data.clone(),
            None => declared.get(leader).cloned().unwrap_or_default(),
        };
        let mut data = Data::default();
        if is_files(leader) || !of_files.is_empty() {
            let dataset = Some(&description).filter(|_| !is_files(leader));
            data = files::open(self, &of_files, (origin, dataset), collate_of)?;
            data.knows_targets &= experiment.data.keys().all(|name| is_files(name));
        }
        if is_files(leader) {
            description = std::mem::take(&mut data.description);
        }
        for (name, own) in declared.iter().filter(|_| is_files(leader)) {
            check_classes(name, &own.classes, &description.classes)?;
        }
        data.splits.extend(datasets.splits);
        data.held_out.extend(datasets.held_out);
        // Only a sample shows what a dataset or a `collate` gives.
        if !is_files(leader) || experiment.collates.contains_key(leader) {
            match (learnt, data.splits.get(leader)) {
                (None, Some(split)) => {
                    describe_fields(&**split, experiment.seed, &mut description)?
                }
                _ => {
                    description.fields = learnt.map(|it| it.data.fields.clone()).unwrap_or_default()
                }
            }
        }
        Ok(Data { description, ..data })
    }

    /// The threads that read batches ahead. A GPU leaves the rank's cores free for that.
    pub(super) fn loaders(&self) -> usize {
        let has_gpu = !self.assignment.placement.gpus.is_empty();
        let usual = if has_gpu { self.assignment.threads.clamp(2, 16) } else { 2 };
        self.experiment.launch.loaders.0.map_or(usual as usize, usize::from)
    }
}

fn describe_fields(
    split: &dyn BatchSource,
    seed: u64,
    description: &mut DataDescription,
) -> Result<()> {
    let describe = |(name, field): (String, Field)| {
        let description = match field {
            Field::Tensor(tensor) => {
                FieldDescription::new(dtype_of(tensor.kind())?, tensor.size()[1..].to_vec())
            }
            Field::Texts(_) => FieldDescription::new(DType::Text, Vec::new()),
        };
        Some((name, description))
    };
    for index in 0..split.samples() {
        let sample = split.read_one(index, Draw::plain(seed))?;
        if !sample.ids.is_empty() {
            description.fields = sample.fields.into_iter().filter_map(describe).collect();
            break;
        }
    }
    Ok(())
}

/// A dataset's class numbers can't be changed, so one that numbers train's classes otherwise would
/// be scored wrongly.
fn check_classes(split: &str, own: &[String], trained: &[String]) -> Result<()> {
    let moved = |(place, name): (usize, &String)| {
        let other = (trained.get(place) != Some(name))
            .then(|| trained.iter().position(|it| it == name))??;
        Some(format!("its class {place} is `{name}`, which is class {other} in train"))
    };
    own.iter()
        .enumerate()
        .find_map(moved)
        .map_or(Ok(()), |why| Err(Stop::invalid(format!("data.{split}"), why)))
}
