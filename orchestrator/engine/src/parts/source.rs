//! Where batches come from.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_data::Fitted;
use orchestrator_data::order::Blocks;
use orchestrator_vocabulary::{DataDescription, Phase, SampleId, TARGET};
use tch::Kind;

use super::batch::{Batch, Field};
use super::stop::Result;

/// Gives the indices of the batch that is so many further on; none past the phase's end.
pub type Upcoming<'a> = &'a dyn Fn(u64) -> Vec<u64>;

/// What a sample may depend on beside its index.
#[derive(Clone, Copy)]
pub struct Draw {
    pub phase: Phase,
    pub epoch: u64,
    pub seed: u64,
}

impl Draw {
    /// Without augmentation.
    pub fn plain(seed: u64) -> Self {
        Self { phase: Phase::Test, epoch: 0, seed }
    }
}

/// One split's samples, by index.
pub trait BatchSource {
    fn samples(&self) -> u64;

    /// A hash of all that is known of the samples.
    fn fingerprint(&self) -> u64;

    /// Known without reading the sample. Its batch may have a better name for it.
    fn id(&self, index: u64) -> SampleId;

    /// `ids` are those of `indices`, of which there is at least one.
    fn read(&self, indices: &[u64], ids: Vec<SampleId>, draw: Draw) -> Result<Batch>;

    /// As `read`, for a phase's batches in their order, so that it can read ahead.
    fn read_in_turn(
        &mut self,
        indices: &[u64],
        ids: Vec<SampleId>,
        draw: Draw,
        _upcoming: Upcoming,
    ) -> Result<Batch> {
        self.read(indices, ids, draw)
    }

    fn read_one(&self, index: u64, draw: Draw) -> Result<Batch> {
        self.read(&[index], vec![self.id(index)], draw)
    }

    /// `None` unless the sample's target is one class.
    fn class_of(&self, index: u64, draw: Draw) -> Result<Option<i64>> {
        let batch = self.read_one(index, draw)?;
        let target = batch.fields.get(TARGET).and_then(Field::tensor);
        let class = target.filter(|target| target.dim() == 1 && !target.is_floating_point());
        Ok(class.map(|class| class.to_kind(Kind::Int64).int64_value(&[0])))
    }

    /// `None` where only reading every sample would tell.
    fn highest_class(&self, _ignored: Option<i64>) -> Option<i64> {
        None
    }

    /// How to shuffle them, where reading them in just any order would be slow.
    fn blocks(&self) -> Option<Blocks> {
        None
    }

    /// Whether a batch may lack some of the samples that were asked for.
    fn may_skip(&self) -> bool {
        false
    }

    /// At the end of a run that succeeded.
    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// The splits that a job needs, and what is known of them.
#[derive(Default)]
pub struct Data {
    pub splits: BTreeMap<String, Box<dyn BatchSource>>,
    pub description: DataDescription,
    /// What was learnt from training's files.
    pub fitted: Option<Fitted>,
    /// Whether every target comes from files, as they have it.
    pub knows_targets: bool,
    /// The columns that `text` names, which predictions keep.
    pub texts: BTreeSet<String>,
    /// The training samples of each class number, where a loss is balanced.
    pub class_counts: Vec<(i64, u64)>,
    /// The samples of each split that is held out of train.
    pub held_out: BTreeMap<String, Vec<SampleId>>,
    /// The labels among the targets that are no class.
    pub ignored_labels: BTreeSet<i64>,
    /// The class number for each `ignore_index` that names a label with an output.
    pub ignored_classes: BTreeMap<i64, i64>,
    pub notes: Vec<String>,
}

impl Data {
    /// 0 for a split that isn't there.
    pub fn samples(&self, split: &str) -> u64 {
        self.splits.get(split).map_or(0, |source| source.samples())
    }

    pub fn fingerprints(&self) -> BTreeMap<String, String> {
        let each = self.splits.iter();
        each.map(|(name, source)| (name.clone(), format!("{:016x}", source.fingerprint())))
            .collect()
    }
}
