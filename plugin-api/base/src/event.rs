use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_abi::{ArrayRef, Value, topic};

use crate::call::Call;
use crate::{DType, EventKind, Failure, Goal, Phase};

/// Something that happened in the run, what can be read at that moment, and what can be asked for.
///
/// A request takes effect on all ranks at once, whichever rank made it.
pub struct Event<'a> {
    pub(crate) kind: EventKind,
    pub(crate) call: &'a Call<'a>,
}

impl Event<'_> {
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// `None` for the events of the run, of an epoch and of a checkpoint.
    pub fn phase(&self) -> Option<Phase> {
        self.call.phase()
    }

    /// From 1; 0 before the first epoch.
    pub fn epoch(&self) -> u64 {
        self.call.moment().epoch
    }

    /// The step in progress, from 1; outside a step, the last one completed.
    pub fn step(&self) -> u64 {
        self.call.moment().step
    }

    /// The batch of this phase, from 1; 0 outside a batch.
    pub fn batch(&self) -> u64 {
        self.call.moment().batch
    }

    pub fn stage(&self) -> Option<&str> {
        self.call.stage()
    }

    /// Whether this process is the one that should write files: rank 0 or, once the run has failed,
    /// the process that saved.
    pub fn is_leader(&self) -> bool {
        self.call.moment().leader != 0
    }

    /// A metric of this batch, step or phase, such as `loss`. An inline plugin can also read a
    /// phase's latest score, as `valid.loss`.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.call.number(topic::METRIC, name)
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let names = self.call.names(topic::METRIC).into_iter();
        names.filter_map(|name| self.metric(&name).map(|value| (name, value))).collect()
    }

    /// The better direction of a metric such as `valid.loss`, if it has one.
    pub fn goal(&self, metric: &str) -> Option<Goal> {
        serde_json::from_str(&self.call.text(topic::GOAL, metric)?).ok()
    }

    /// The rate that this optimizer's next update will use.
    pub fn learning_rate(&self, optimizer: &str) -> Option<f64> {
        self.call.number(topic::LEARNING_RATE, optimizer)
    }

    /// In a batch: the ids of this rank's samples, of which there may be none.
    pub fn sample_ids(&self) -> Vec<String> {
        self.call.texts(topic::SAMPLES, "id").unwrap_or_default()
    }

    /// At `CheckpointSaved`, and at `Exception` if one was saved.
    pub fn checkpoint(&self) -> Option<PathBuf> {
        self.call.text(topic::DETAIL, "checkpoint").map(PathBuf::from)
    }

    /// At `Exception`, and at the `RunEnd` after it.
    pub fn failure(&self) -> Option<Failure> {
        serde_json::from_str(&self.call.text(topic::DETAIL, "failure")?).ok()
    }

    /// Records a value, which is averaged over the ranks and over the phase.
    pub fn record(&mut self, name: &str, value: f64) {
        self.record_sum(name, value, 1.0);
    }

    /// Records a value as `sum / weight`, so that the result is exact however samples are shared
    /// out.
    pub fn record_sum(&mut self, name: &str, sum: f64, weight: f64) {
        self.call.put(topic::METRIC, name, &Value { weight, ..Value::number(sum) });
    }

    /// Ends training after this step. The run is still validated, saved and tested.
    pub fn stop(&mut self) {
        self.request("stop", "");
    }

    /// Like [`stop`](Self::stop), with `early_stopping` as the result's `stop_reason`.
    pub fn stop_early(&mut self) {
        self.request("stop_early", "");
    }

    /// Saves a checkpoint once this step or event is over.
    pub fn save(&mut self) {
        self.request("save", "");
    }

    /// Stops training one stage. When all are frozen the run stops early.
    pub fn freeze(&mut self, stage: &str) {
        self.request("freeze", stage);
    }

    /// Sets an optimizer's rate from its next update on, in place of its schedule.
    pub fn set_learning_rate(&mut self, optimizer: &str, rate: f64) {
        self.call.put(topic::LEARNING_RATE, optimizer, &Value::number(rate));
    }

    /// At `OutputsGathered` in training: a weight for each gathered sample, in their order. The
    /// next epoch draws its samples in proportion to them.
    pub fn set_sampling_weights(&mut self, weights: &[f32]) {
        let bytes: Vec<u8> = weights.iter().flat_map(|weight| weight.to_le_bytes()).collect();
        let array =
            ArrayRef { dtype: DType::F32 as u32, shape: &[weights.len() as i64], bytes: &bytes };
        self.call.put(topic::SAMPLING, "weights", &Value::array(array));
    }

    fn request(&mut self, name: &str, text: &str) {
        self.call.put(topic::REQUEST, name, &Value::text(text));
    }

    #[doc(hidden)]
    pub fn call(&self) -> &Call<'_> {
        self.call
    }
}
