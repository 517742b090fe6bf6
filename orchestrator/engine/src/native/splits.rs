//! Splits that come from the user's datasets: held-out shares, limits, and each sample's seed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::{Share, SplitSource};
use orchestrator_config::seed;
use orchestrator_vocabulary::{DataDescription, Declaration, Phase, SampleId};

use crate::parts::{Batch, BatchSource, Data, Draw, Result, Stop, Upcoming};

pub trait Dataset {
    /// `upcoming` gives the batch that is so many further on, as far as that is known.
    fn read(
        &mut self,
        samples: Samples,
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: &dyn Fn(u64) -> Samples,
    ) -> Result<Batch>;

    fn destroy(self: Box<Self>) -> Result<()>;
}

/// By the dataset's own index, each with the seed of its augmentation.
#[derive(PartialEq)]
pub struct Samples {
    pub rows: Vec<u64>,
    pub seeds: Vec<u64>,
}

/// Constructs the dataset with a dotted key.
pub type Construct<'a> = &'a dyn Fn(&str) -> Result<(Box<dyn Dataset>, Declaration)>;

#[derive(Clone)]
struct PluginSplit {
    /// Shared with the splits that are held out of it.
    instance: Rc<RefCell<Box<dyn Dataset>>>,
    /// The plugin's index of each sample, where they aren't simply its first ones.
    indices: Option<Vec<u64>>,
    len: u64,
    declared: DataDescription,
}

/// Also gives what each split declares of its task and classes.
pub fn open(
    experiment: &Experiment,
    wanted: &[String],
    construct: Construct,
) -> Result<(Data, BTreeMap<String, DataDescription>)> {
    let shares = experiment.data.iter().filter_map(|(name, source)| match source {
        SplitSource::ShareOfPlugin(share) => Some((name.clone(), share)),
        _ => None,
    });
    let shares: BTreeMap<_, _> = shares.collect();
    let mut splits = BTreeMap::new();
    for (name, source) in &experiment.data {
        let feeds_a_share = name == "train" && wanted.iter().any(|name| shares.contains_key(name));
        if matches!(source, SplitSource::Plugin { .. }) && (wanted.contains(name) || feeds_a_share)
        {
            let (instance, declaration) = construct(&format!("data.{name}"))?;
            let (len, declared) = (declaration.length, declaration.data);
            let instance = Rc::new(RefCell::new(instance));
            splits.insert(name.clone(), PluginSplit { instance, indices: None, len, declared });
        }
    }
    if let Some((train, first)) = splits.get("train").cloned().zip(shares.values().next()) {
        let portions = shares.iter().filter_map(|(name, it)| Some((name.clone(), it.portion()?)));
        for (name, indices) in
            orchestrator_data::hold_out(train.len, &portions.collect(), first.split_seed)?
        {
            let (len, indices) = (indices.len() as u64, Some(indices));
            splits.insert(name, PluginSplit { len, indices, ..train.clone() });
        }
    }
    let mut data = Data::default();
    for (name, split) in &mut splits {
        if let SplitSource::Plugin { limit, .. } | SplitSource::ShareOfPlugin(Share { limit, .. }) =
            experiment.data[name]
        {
            split.len = split.len.min(limit.unwrap_or(u64::MAX));
        }
        if split.len == 0 {
            return Err(Stop::invalid(format!("data.{name}"), "has no samples"));
        }
        if shares.contains_key(name) {
            data.held_out.insert(name.clone(), (0..split.len).map(|at| split.id(at)).collect());
        }
    }
    let declared = splits.iter().map(|(name, it)| (name.clone(), it.declared.clone())).collect();
    data.splits.extend(splits.into_iter().map(|(name, split)| (name, Box::new(split) as _)));
    Ok((data, declared))
}

impl PluginSplit {
    /// The plugin's own index of this split's `index`th sample.
    fn row(&self, index: u64) -> u64 {
        self.indices.as_ref().map_or(index, |indices| indices[index as usize])
    }

    fn samples_at(&self, indices: &[u64], draw: Draw) -> Samples {
        let rows = Vec::from_iter(indices.iter().map(|index| self.row(*index)));
        // Evaluation sees the same samples in every epoch.
        let epoch = if draw.phase == Phase::Train { draw.epoch } else { 0 };
        let seeds = rows.iter().map(|row| seed::derive(draw.seed, "sample", &[epoch, *row]));
        Samples { seeds: seeds.collect(), rows }
    }
}

impl BatchSource for PluginSplit {
    fn samples(&self) -> u64 {
        self.len
    }

    fn fingerprint(&self) -> u64 {
        let indices = self.indices.as_deref().unwrap_or_default();
        seed::derive(self.len, &self.declared.classes.join("\n"), indices)
    }

    fn id(&self, index: u64) -> SampleId {
        SampleId::Row(self.row(index))
    }

    fn read(&self, indices: &[u64], ids: Vec<SampleId>, draw: Draw) -> Result<Batch> {
        let none = |_| self.samples_at(&[], draw);
        self.instance.borrow_mut().read(self.samples_at(indices, draw), ids, draw, &none)
    }

    fn read_in_turn(
        &mut self,
        indices: &[u64],
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: Upcoming,
    ) -> Result<Batch> {
        let upcoming = |further| self.samples_at(&upcoming(further), draw);
        self.instance.borrow_mut().read(self.samples_at(indices, draw), ids, draw, &upcoming)
    }

    /// The last of the splits that share the plugin destroys it.
    fn destroy(self: Box<Self>) -> Result<()> {
        Rc::into_inner(self.instance).map_or(Ok(()), |last| last.into_inner().destroy())
    }
}
