//! Handlers, and what they can read and ask for during an event.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_loader::Moment;
use orchestrator_protocol::message::Notice;
use orchestrator_store::number::Metrics;
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_store::sums::Mean;
use orchestrator_vocabulary::{Declaration, Goal, Phase, unknown_name};
use tch::Tensor;

use super::batch::{Batch, Fields};
use super::recorder::MediaSink;
use super::reply::{Reply, record};
use super::stop::Result;
use super::weights::{Weights, find};

/// The loop's thread calls it until the run fails, and then another thread may.
pub trait Handler: Send {
    fn declaration(&self) -> Declaration;

    /// For the events that it has declared.
    fn on_event(&mut self, event: &mut Event) -> Result<()>;

    /// `exception` and `run_end` after a failure, when only plain data can be trusted.
    fn on_notice(&mut self, notice: &Notice, leader: bool) -> Result<()>;

    /// Asked after each call, so that saving a checkpoint needs nothing of it.
    fn save_state(&mut self) -> Result<Option<Arc<str>>>;

    fn load_state(&mut self, state: &Arc<str>) -> Result<()>;

    fn destroy(self: Box<Self>) -> Result<()>;
}

type Rates = BTreeMap<String, f64>;

pub struct Event<'a> {
    pub moment: &'a Moment<'a>,
    pub data: EventData<'a>,
    /// Of the batch, step or phase that the event is about.
    pub metrics: &'a Metrics,
    /// Each phase's latest metrics.
    pub scores: &'a BTreeMap<Phase, Metrics>,
    pub goals: &'a BTreeMap<String, Goal>,
    /// Few calls ask for them.
    pub rates: LazyCell<Rates, &'a dyn Fn() -> Rates>,
    pub weights: WeightsView<'a>,
    pub media: MediaSink<'a>,
    pub reply: &'a mut Reply,
    pub(crate) experiment: &'a Experiment,
}

/// What is there only at some events.
#[derive(Clone, Copy, Default)]
pub struct EventData<'a> {
    pub batch: Option<&'a Batch>,
    pub outputs: Option<&'a Fields>,
    pub gradients: &'a [(String, Tensor)],
    pub gathered: Option<&'a Gathered<'a>>,
    pub checkpoint: Option<&'a str>,
}

pub struct Gathered<'a> {
    pub rows: &'a RowLog,
    pub index: Vec<Range<u64>>,
    /// Reads the nth gathered sample from the data again.
    pub reread: &'a dyn Fn(u64) -> Option<Block>,
}

impl Event<'_> {
    pub fn record(&mut self, name: &str, mean: Mean) -> Result<(), String> {
        record(&mut self.reply.records, name, mean, self.experiment)
    }

    pub fn freeze(&mut self, stage: &str) -> Result<(), String> {
        let stages = self.experiment.training.stage_names();
        if !stages.iter().any(|each| each == stage) {
            return Err(unknown_name("stage", stage, &stages));
        }
        self.reply.freeze.insert(stage.to_owned());
        Ok(())
    }

    pub fn set_rate(&mut self, optimizer: &str, rate: f64) -> Result<(), String> {
        if !self.rates.contains_key(optimizer) {
            return Err(unknown_name("optimizer", optimizer, &Vec::from_iter(self.rates.keys())));
        }
        if !self.experiment.optimizers.contains_key(optimizer) {
            return Err("the model's own optimizer follows its own schedule".into());
        }
        if !(rate.is_finite() && rate >= 0.0) {
            return Err(format!("{rate} is no learning rate"));
        }
        self.reply.rates.insert(optimizer.to_owned(), rate);
        Ok(())
    }

    pub fn set_sampling_weights(&mut self, weights: Vec<f32>) -> Result<(), String> {
        self.data.gathered.ok_or("sampling weights can be set at outputs_gathered only")?;
        self.reply.sampling_weights = Some(weights);
        Ok(())
    }
}

/// Handlers read copies. A checkpoint is written from the weights themselves, so a handler that
/// changed them and then failed would leave no sound state to save.
pub struct WeightsView<'a> {
    weights: &'a Weights,
    /// Each with its name and libtorch's count of its changes. `None` for the model itself.
    copies: Option<Vec<(String, Tensor, i64)>>,
}

impl<'a> WeightsView<'a> {
    pub(crate) fn new(weights: &'a Weights, is_model: bool) -> Self {
        Self { weights, copies: (!is_model).then(Vec::new) }
    }

    /// Of the parameters, or of the buffers.
    pub fn names(&self, buffers: bool) -> impl Iterator<Item = &'a String> + use<'a> {
        self.list(buffers).iter().map(|(name, _)| name)
    }

    pub fn get(&mut self, buffers: bool, name: &str) -> Option<&Tensor> {
        let original = find(self.list(buffers), self.weights.listed_name(name))?;
        let Some(copies) = &mut self.copies else { return Some(original) };
        let copy = original.detach().copy().set_requires_grad(original.requires_grad());
        let version = copy.internal_version();
        copies.push((name.to_owned(), copy, version));
        copies.last().map(|(_, copy, _)| copy)
    }

    pub(crate) fn first_changed_copy(&self) -> Option<&str> {
        let mut copies = self.copies.iter().flatten();
        let changed = copies.find(|(_, copy, version)| copy.internal_version() != *version);
        changed.map(|(name, ..)| name.as_str())
    }

    fn list(&self, buffers: bool) -> &'a [(String, Tensor)] {
        if buffers { &self.weights.buffers } else { &self.weights.parameters }
    }
}
