use std::path::Path;

use orchestrator_abi::topic;
use serde_json::json;

use crate::boundary::stand_in::{Offer, Owned};
use crate::{DType, EventKind, Failure, Goal, MediaRecord, Phase};

/// An event to send, with all that can be read at it. At first it is in epoch 1 and step 1, and in
/// the train phase and batch 1 if its kind has them.
#[derive(Clone)]
#[must_use]
pub struct TestEvent {
    pub(super) kind: EventKind,
    pub(super) offer: Offer,
}

impl TestEvent {
    pub fn new(kind: EventKind) -> Self {
        use EventKind::*;
        let phase = match kind {
            RunStart | EpochStart | EpochEnd | CheckpointSaved | Exception | RunEnd => 0,
            _ => Phase::Train as u32,
        };
        let batch = matches!(kind, BatchStart | BatchEnd).into();
        let offer =
            Offer { event: kind as u32, phase, epoch: 1, step: 1, batch, ..Offer::default() };
        Self { kind, offer }
    }

    pub fn phase(mut self, phase: Phase) -> Self {
        self.offer.phase = phase as u32;
        self
    }

    pub fn epoch(mut self, epoch: u64) -> Self {
        self.offer.epoch = epoch;
        self
    }

    pub fn step(mut self, step: u64) -> Self {
        self.offer.step = step;
        self
    }

    pub fn batch(mut self, batch: u64) -> Self {
        self.offer.batch = batch;
        self
    }

    pub fn stage(mut self, stage: &str) -> Self {
        self.offer.stage = stage.to_owned();
        self
    }

    pub fn metric(self, name: &str, value: f64) -> Self {
        self.with(topic::METRIC, name, Owned::number(value))
    }

    /// The better direction of a metric such as `valid.loss`.
    pub fn goal(self, metric: &str, goal: Goal) -> Self {
        self.with(topic::GOAL, metric, Owned::text(json!(goal)))
    }

    /// In place of the setup's rate, or of the one that the plugin set.
    pub fn learning_rate(self, optimizer: &str, rate: f64) -> Self {
        self.with(topic::LEARNING_RATE, optimizer, Owned::number(rate))
    }

    /// Of the batch or, at `OutputsGathered`, of the gathered samples.
    pub fn sample_ids(self, ids: &[&str]) -> Self {
        let is_gathered = self.kind == EventKind::OutputsGathered;
        self.with(
            if is_gathered { topic::GATHERED } else { topic::SAMPLES },
            "id",
            Owned::texts(ids),
        )
    }

    /// A gathered field of `f32`, whose first dimension counts samples. They come as one block.
    ///
    /// # Panics
    /// If the values don't fill the shape.
    pub fn gathered_numbers(self, field: &str, shape: &[i64], values: &[f32]) -> Self {
        let fills = !shape.is_empty() && shape.iter().product::<i64>() == values.len() as i64;
        assert!(fills, "{} values don't fill the shape {shape:?}", values.len());
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        self.gathered(field, shape[0] as usize, Owned::array(DType::F32, shape, bytes))
    }

    pub fn gathered_texts(self, field: &str, texts: &[&str]) -> Self {
        self.gathered(field, texts.len(), Owned::texts(texts))
    }

    pub fn checkpoint(self, path: impl AsRef<Path>) -> Self {
        self.with(topic::DETAIL, "checkpoint", Owned::text(path.as_ref().display()))
    }

    pub fn failure(self, failure: &Failure) -> Self {
        self.with(topic::DETAIL, "failure", Owned::text(json!(failure)))
    }

    pub fn media(self, media: &MediaRecord) -> Self {
        self.with(topic::DETAIL, "media", Owned::text(json!(media)))
    }

    #[doc(hidden)]
    pub fn with(mut self, topic: u32, name: &str, value: Owned) -> Self {
        self.offer.set(topic, name, value);
        self
    }

    fn gathered(mut self, field: &str, samples: usize, values: Owned) -> Self {
        let row_numbers = Owned { number: 1.0, ..Owned::texts(0..samples) };
        self.offer.values.entry((topic::GATHERED, "id".into())).or_insert(row_numbers);
        self.with(topic::GATHERED, field, values)
    }

    /// What a subscription's `every` divides; 0 lets the event through.
    pub(super) fn count(&self) -> u64 {
        use EventKind::*;
        match self.kind {
            BatchStart | BatchEnd => self.offer.batch,
            GradientsReady | StepEnd | CheckpointSaved | MediaRecorded => self.offer.step,
            RunStart | Exception | RunEnd => 0,
            _ if self.offer.phase == Phase::Test as u32 => 0,
            _ => self.offer.epoch,
        }
    }
}
