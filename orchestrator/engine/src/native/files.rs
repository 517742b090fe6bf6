//! Splits that the built-in readers take from files.

use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::SplitSource;
use orchestrator_data::{Augment, Fitted, ReadAhead, Request, Split};
use orchestrator_protocol::message::{Assignment, Job};
use orchestrator_protocol::status::Activity;
use orchestrator_store::array::Column;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{Phase, SampleId};

use super::targets;
use crate::parts::{Batch, BatchSource, Data, Draw, Field, Reporter, Result, Upcoming};

/// The threads that decode batches ahead, one each. A GPU leaves the rank's cores free for that.
fn loaders(experiment: &Experiment, Assignment { placement, threads, .. }: &Assignment) -> u64 {
    let usual = if placement.gpus.is_empty() { 2 } else { (*threads).clamp(2, 16) };
    experiment.launch.loaders.0.map_or(usual.into(), u64::from)
}

/// A resumed run learns from its data afresh, which shows whether it is the same data; other jobs
/// take what `origin` has learnt.
pub fn open(
    experiment: &Experiment,
    assignment: &Assignment,
    wanted: &[String],
    origin: Option<&Origin>,
    reporter: &dyn Reporter,
) -> Result<Data> {
    let (job, depth) = (&assignment.job, loaders(experiment, assignment));
    let is_evaluation = matches!(job, Job::Evaluate { .. } | Job::Predict { .. });
    let files = experiment.data.iter().filter_map(|(name, source)| match source {
        SplitSource::Files(options) => Some((name.clone(), (**options).clone())),
        _ => None,
    });
    let stored: Option<Fitted> = match (origin, job) {
        (Some(origin), _) => serde_json::from_value(origin.fitted.clone())?,
        (None, Job::Check { as_first_release: true }) => Some(Fitted::default()),
        (None, _) => None,
    };
    let request = Request {
        splits: &files.collect(),
        wanted,
        implied_task: targets::implied_task(experiment),
        ignored: &targets::ignored(experiment),
        fitted: stored.as_ref().filter(|_| is_evaluation),
        resumed: stored.as_ref().filter(|_| !is_evaluation),
        targets_optional: matches!(job, Job::Predict { .. }),
        progress: &|| reporter.status().heartbeat(),
    };
    let opened =
        reporter.status().during(Activity::Loading, || orchestrator_data::Data::open(&request))?;
    opened.warnings.into_iter().for_each(|text| reporter.warn_for_all(text));
    let source = |(name, split): (String, Arc<Split>)| {
        let is_read_ahead = split.is_costly() && depth > 0;
        let ahead = is_read_ahead.then(|| ReadAhead::new(split.clone(), depth as usize));
        (name, Box::new(FileSplit { split, ahead, depth }) as Box<dyn BatchSource>)
    };
    Ok(Data {
        ignored_labels: opened.splits.values().flat_map(|split| split.ignored_labels()).collect(),
        ignored_classes: opened.ignored_classes,
        splits: opened.splits.into_iter().map(source).collect(),
        description: opened.description,
        fitted: Some(opened.fitted),
        held_out: opened.held_out,
        notes: opened.notes,
    })
}

struct FileSplit {
    split: Arc<Split>,
    /// For samples that are costly to decode.
    ahead: Option<ReadAhead>,
    /// In batches.
    depth: u64,
}

impl BatchSource for FileSplit {
    fn samples(&self) -> u64 {
        self.split.len()
    }

    fn fingerprint(&self) -> u64 {
        self.split.fingerprint()
    }

    fn id(&self, index: u64) -> SampleId {
        self.split.id(index)
    }

    fn read(&self, indices: &[u64], ids: Vec<SampleId>, draw: Draw) -> Result<Batch> {
        batch_of(ids, self.split.fetch(indices, augment(draw))?)
    }

    fn read_in_turn(
        &mut self,
        indices: &[u64],
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: Upcoming,
    ) -> Result<Batch> {
        let Some(ahead) = &mut self.ahead else { return self.read(indices, ids, draw) };
        let first = if ahead.is_prepared(indices, augment(draw)) { self.depth } else { 1 };
        for indices in (first..=self.depth).map(upcoming).filter(|it| !it.is_empty()) {
            ahead.prepare(indices, augment(draw));
        }
        batch_of(ids, ahead.take(indices, augment(draw))?)
    }

    fn class_of(&self, index: u64, _: Draw) -> Result<Option<i64>> {
        Ok(self.split.class_of(index))
    }

    fn highest_class(&self, ignored: Option<i64>) -> Option<i64> {
        self.split.highest_class(ignored)
    }
}

fn augment(Draw { phase, epoch, seed }: Draw) -> Option<Augment> {
    (phase == Phase::Train).then_some(Augment { seed, epoch })
}

fn batch_of(ids: Vec<SampleId>, columns: Vec<(String, Column)>) -> Result<Batch> {
    let fields = columns.into_iter().map(|(name, column)| Ok((name, Field::from_column(column)?)));
    Ok(Batch { ids, fields: fields.collect::<Result<_>>()?, ..Batch::default() })
}
