use std::collections::BTreeMap;

use orchestrator_abi::{Value, kind, topic};
use orchestrator_plugin_base::boundary::{Call, Hooks, construct};
use tch::Tensor;

use crate::serde::de::DeserializeOwned;
use crate::tensors::lend;
use crate::{Context, Phase, Result, Setup, bail, ensure};

/// Samples by index. The engine decides their order and shares them out.
///
/// Make tensors on the CPU: the engine moves each batch to the model's device.
///
/// ```
/// use orchestrator_plugin::prelude::*;
/// use orchestrator_plugin::testing::*;
///
/// /// Numbers, noisy in training, and whether each is even or odd.
/// struct Parity;
///
/// impl Dataset for Parity {
///     type Parameters = NoParameters;
///
///     fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
///         setup.declare_classes(["even", "odd"]);
///         Ok(Self)
///     }
///
///     fn length(&self) -> u64 {
///         100
///     }
///
///     fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
///         let mut input = Tensor::from_slice(&[request.index as f32]);
///         if request.phase == Phase::Train {
///             input += input.randn_like() * 0.1;
///         }
///         Ok(Sample::new().tensor(INPUT, input).tensor(TARGET, (request.index as i64 % 2).into()))
///     }
/// }
///
/// let mut data = TestDataset::<Parity>::new(&TestSetup::new())?;
/// assert_eq!((data.length(), data.classes().len()), (100, 2));
/// let batch = data.batch(&[4, 7], Phase::Valid, 1)?;
/// assert_eq!(batch.ids, ["4", "7"]);
/// assert_eq!(Vec::<i64>::try_from(&batch.tensors[TARGET])?, [0, 1]);
///
/// let mut noisy = |epoch| data.batch(&[4], Phase::Train, epoch).unwrap().tensors[INPUT].copy();
/// assert_eq!(noisy(1), noisy(1));
/// assert_ne!(noisy(1), noisy(2));
/// # Ok::<(), orchestrator_plugin::Error>(())
/// ```
pub trait Dataset: Sized + Send + 'static {
    /// The keys of the split's table that aren't the orchestrator's.
    type Parameters: DeserializeOwned;

    /// Lets batches be read ahead, on another thread than the model's. The model draws from
    /// libtorch's generator meanwhile, so `sample` must not: it has [`SampleRequest::seed`].
    const READ_AHEAD: bool = false;

    fn new(parameters: Self::Parameters, setup: &mut Setup) -> Result<Self>;

    fn length(&self) -> u64;

    /// Must depend on `request` alone, so that it is the same on any rank and after a resume.
    fn sample(&mut self, request: &SampleRequest) -> Result<Sample>;

    /// Joins one field's tensors into a batch. Override it to pad samples of varying length.
    fn collate(&mut self, _field: &str, tensors: &[Tensor]) -> Result<Tensor> {
        Tensor::f_stack(tensors, 0)
            .context("samples of varying shape need a `collate` that pads them")
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SampleRequest {
    pub index: u64,
    pub epoch: u64,
    /// Augment only in `Train`: a share of the training data may be serving as `Valid`.
    pub phase: Phase,
    /// Derived from the run's seed, the index and, in training, the epoch. libtorch's generator
    /// has just been seeded with it, unless the dataset has [`Dataset::READ_AHEAD`].
    pub seed: u64,
}

#[derive(Debug)]
#[non_exhaustive]
pub enum Field {
    Tensor(Tensor),
    Text(String),
}

#[derive(Debug, Default)]
pub struct Sample {
    id: Option<String>,
    fields: BTreeMap<String, Field>,
}

impl Sample {
    pub fn new() -> Self {
        Self::default()
    }

    /// Without one, a sample is known by its index.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    #[must_use]
    pub fn tensor(mut self, field: &str, tensor: Tensor) -> Self {
        self.fields.insert(field.to_owned(), Field::Tensor(tensor));
        self
    }

    #[must_use]
    pub fn text(mut self, field: &str, text: impl Into<String>) -> Self {
        self.fields.insert(field.to_owned(), Field::Text(text.into()));
        self
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.get(name)
    }
}

#[doc(hidden)]
pub struct DatasetHooks<D>(pub(crate) D);

impl<D: Dataset> Hooks for DatasetHooks<D> {
    const KIND: u32 = kind::DATASET;

    fn create(call: &Call) -> Result<Self> {
        construct(call, |parameters, setup| {
            let dataset = D::new(parameters, setup)?;
            setup.declare_dataset(dataset.length(), D::READ_AHEAD);
            Ok(Self(dataset))
        })
    }

    fn work(&mut self, call: &Call) -> Result<()> {
        let (epoch, phase) = (call.moment().epoch, call.phase().unwrap_or(Phase::Test));
        let mut ids = Vec::new();
        let mut columns: BTreeMap<String, (Vec<Tensor>, Vec<String>)> = BTreeMap::new();
        let indices = integers(call, "index")?;
        for (&index, seed) in indices.iter().zip(integers(call, "seed")?) {
            if !D::READ_AHEAD {
                tch::manual_seed(seed as i64);
            }
            let sample = self.0.sample(&SampleRequest { index, epoch, phase, seed });
            let sample = sample.with_context(|| format!("sample {index}"))?;
            ids.extend(sample.id);
            for (name, field) in sample.fields {
                let (tensors, texts) = columns.entry(name).or_default();
                match field {
                    Field::Tensor(tensor) => tensors.push(tensor),
                    Field::Text(text) => texts.push(text),
                }
            }
        }
        for (name, (tensors, texts)) in &columns {
            if texts.len() == indices.len() {
                call.put(topic::FIELD, name, &Value::texts(texts));
            } else if tensors.len() == indices.len() {
                let batch =
                    self.0.collate(name, tensors).with_context(|| format!("field `{name}`"))?;
                call.put(topic::FIELD, name, &lend(&batch));
            } else {
                bail!("only some of the samples {indices:?} have the field `{name}`");
            }
        }
        if !ids.is_empty() {
            ensure!(ids.len() == indices.len(), "only some of the samples {indices:?} have an id");
            call.put(topic::SAMPLES, "id", &Value::texts(&ids));
        }
        Ok(())
    }
}

fn integers(call: &Call, name: &str) -> Result<Vec<u64>> {
    let read = |value: Value| {
        let words = value.array?.bytes.as_chunks().0;
        Some(words.iter().copied().map(u64::from_le_bytes).collect())
    };
    call.get(topic::SAMPLES, name, 0, read).with_context(|| format!("the host sent no {name}"))
}
