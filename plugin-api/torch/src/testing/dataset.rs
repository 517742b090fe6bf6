use std::collections::BTreeMap;

use orchestrator_abi::topic;
use orchestrator_plugin_base::boundary::stand_in::{Offer, Owned};
use orchestrator_plugin_base::testing::Driver;
use tch::Tensor;

use super::{TestSetup, construct, mix, seeded, tensors_in, texts_in};
use crate::dataset::DatasetHooks;
use crate::{Context, DType, Dataset, Phase, Result, ensure};

/// Fields whose first dimension counts samples: what a dataset gives, and what a model takes.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct TestBatch {
    pub tensors: BTreeMap<String, Tensor>,
    pub texts: BTreeMap<String, Vec<String>>,
    /// If there are none, a model sees row numbers.
    pub ids: Vec<String>,
}

impl TestBatch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn tensor(mut self, field: &str, tensor: Tensor) -> Self {
        self.tensors.insert(field.to_owned(), tensor);
        self
    }

    pub fn text(mut self, field: &str, texts: &[&str]) -> Self {
        self.texts.insert(field.to_owned(), texts.iter().map(ToString::to_string).collect());
        self
    }

    /// Refuses fields that disagree with each other, or with `expected`.
    pub(super) fn samples(&self, mut expected: Option<usize>) -> Result<usize> {
        let tensors = self.tensors.iter().map(|(name, tensor)| (name, tensor.size()));
        let texts = self.texts.iter().map(|(name, texts)| (name, vec![texts.len() as i64]));
        for (name, shape) in tensors.chain(texts) {
            let count = shape.first().map(|count| *count as usize);
            expected = expected.or(count);
            ensure!(
                count.is_some() && count == expected,
                "`{name}` has shape {shape:?}, but its first dimension must count the batch's \
                 samples"
            );
        }
        expected.filter(|count| *count > 0).context("a batch is never empty")
    }
}

/// A constructed dataset.
pub struct TestDataset<D>(Driver<DatasetHooks<D>>);

impl<D: Dataset> TestDataset<D> {
    pub fn new(setup: &TestSetup) -> Result<Self> {
        construct(setup, Offer::default()).map(Self)
    }

    pub fn plugin(&mut self) -> &mut D {
        &mut self.0.hooks.0
    }

    pub fn length(&self) -> u64 {
        self.0.declaration.length
    }

    /// Those that it declared.
    pub fn classes(&self) -> &[String] {
        &self.0.declaration.data.classes
    }

    /// These samples, collated. Each has a seed that follows from the setup's, its index and, in
    /// training, the epoch, though not the very one that a run would give it.
    pub fn batch(&mut self, indices: &[u64], phase: Phase, epoch: u64) -> Result<TestBatch> {
        let length = self.length();
        ensure!(indices.iter().all(|index| *index < length), "it has only {length} samples");
        let seed = self.0.setup.run_context().seed;
        let varying = if phase == Phase::Train { epoch } else { 0 };
        let seeds: Vec<_> = indices.iter().map(|index| mix([seed, varying, *index])).collect();
        let mut offer = Offer { phase: phase as u32, epoch, ..Offer::default() };
        for (name, numbers) in [("index", indices), ("seed", &seeds)] {
            let bytes = numbers.iter().flat_map(|number| number.to_le_bytes());
            let shape = [numbers.len() as i64];
            offer.set(topic::SAMPLES, name, Owned::array(DType::I64, &shape, bytes));
        }
        let _generator = seeded(&self.0.setup, 0);
        let puts = self.0.work(&offer)?;
        let ids = texts_in(&puts, topic::SAMPLES).remove("id");
        let batch = TestBatch {
            tensors: tensors_in(&puts, topic::FIELD),
            texts: texts_in(&puts, topic::FIELD),
            ids: ids.unwrap_or_else(|| indices.iter().map(ToString::to_string).collect()),
        };
        batch.samples(Some(indices.len()))?;
        Ok(batch)
    }
}
