use orchestrator_abi::{Value, topic};
use orchestrator_plugin_base::boundary::Call;
use orchestrator_toolbox::loss::Terms;
use orchestrator_vocabulary::unknown_name;
use tch::Tensor;

use crate::tensors::{self, lend};
use crate::{Context, Phase, Result};

/// A model's view of one batch: its fields come in; outputs, losses and records go out.
///
/// Fields are on the process's first device. What goes out may be on any of its devices.
///
/// ```
/// use orchestrator_plugin::prelude::*;
/// use orchestrator_plugin::testing::*;
///
/// /// Learns the mean of its inputs.
/// struct Mean(Tensor);
///
/// impl Model for Mean {
///     type Parameters = NoParameters;
///
///     fn new(_: NoParameters, vars: &nn::Path, _: &mut Setup) -> Result<Self> {
///         Ok(Self(vars.zeros("mean", &[1])))
///     }
///
///     fn step(&mut self, step: &mut Step) -> Result<()> {
///         let error = step.tensor(INPUT)? - &self.0;
///         step.loss("squared", error.square());
///         step.record("bias", &error);
///         Ok(())
///     }
/// }
///
/// let mut model = TestModel::<Mean>::new(&TestSetup::new())?;
/// let batch = TestBatch::new().tensor(INPUT, Tensor::from_slice(&[1.0_f32, 3.0]));
/// let step = model.train(&batch)?;
/// assert_eq!(step.metrics["bias"], 2.0);
/// step.losses["squared"].mean().backward();
/// assert_eq!(model.parameters()["mean"].grad().double_value(&[0]), -4.0);
///
/// // A restart keeps the parameters, as a checkpoint does.
/// let _ = model.parameters()["mean"].detach().fill_(2.0);
/// model.restart()?;
/// assert_eq!(model.evaluate(&batch)?.metrics["bias"], 0.0);
///
/// // A loss has one value per sample.
/// let wide = TestBatch::new().tensor(INPUT, Tensor::ones([2, 3], (Kind::Float, Device::Cpu)));
/// assert!(model.train(&wide).unwrap_err().to_string().contains("one per sample"));
/// # Ok::<(), orchestrator_plugin::Error>(())
/// ```
pub struct Step<'a> {
    pub(crate) call: &'a Call<'a>,
}

impl Step<'_> {
    pub fn phase(&self) -> Phase {
        self.call.phase().unwrap_or(Phase::Test)
    }

    pub fn is_training(&self) -> bool {
        self.phase() == Phase::Train
    }

    /// The stage being trained; `None` without `training.stages`, and in evaluation.
    pub fn stage(&self) -> Option<&str> {
        self.call.stage()
    }

    pub fn epoch(&self) -> u64 {
        self.call.moment().epoch
    }

    /// The step in progress; in evaluation, the last one completed.
    pub fn number(&self) -> u64 {
        self.call.moment().step
    }

    /// The batch of this phase, from 1. It is 0 in the dry run that checks shapes before a run, whose
    /// effects on buffers and state are undone.
    pub fn batch(&self) -> u64 {
        self.call.moment().batch
    }

    pub fn sample_ids(&self) -> Vec<String> {
        self.call.texts(topic::SAMPLES, "id").unwrap_or_default()
    }

    pub fn has(&self, field: &str) -> bool {
        self.call.get(topic::FIELD, field, 0, |_| Some(())).is_some()
    }

    pub fn tensor(&self, field: &str) -> Result<Tensor> {
        tensors::tensor(self.call, topic::FIELD, field).with_context(|| self.lacks(field, "text"))
    }

    pub fn texts(&self, field: &str) -> Result<Vec<String>> {
        self.call.texts(topic::FIELD, field).with_context(|| self.lacks(field, "a tensor"))
    }

    fn lacks(&self, field: &str, instead: &str) -> String {
        match self.has(field) {
            true => format!("the batch's field `{field}` is {instead}"),
            false => unknown_name("batch field", field, &self.call.names(topic::FIELD)),
        }
    }

    /// A per-sample output, for losses, metrics and handlers. Its first dimension counts samples.
    pub fn output(&mut self, name: &str, values: &Tensor) {
        self.call.put(topic::OUTPUT, name, &lend(values));
    }

    pub fn output_texts<S: AsRef<str>>(&mut self, name: &str, texts: &[S]) {
        self.call.put(topic::OUTPUT, name, &Value::texts(texts));
    }

    /// A loss of the model's own: one value per sample, or [`Terms`] with weights. Never pass a
    /// mean, which would weigh samples by how they were shared out.
    pub fn loss(&mut self, name: &str, terms: impl Into<Terms>) {
        self.loss_weighted_as(name, terms, name);
    }

    /// Like [`loss`](Self::loss), and promises that all losses with this `weighting` have the same
    /// weights, which lets them share one backward pass.
    pub fn loss_weighted_as(&mut self, name: &str, terms: impl Into<Terms>, weighting: &str) {
        let Terms { values, weights } = terms.into();
        let weights = weights.as_ref().and_then(|weights| lend(weights).tensor);
        self.call.put(topic::LOSS, name, &Value { weights, text: weighting, ..lend(&values) });
    }

    /// Records `sum / weight`, reduced over the ranks and over the phase.
    pub fn record_sum(&mut self, name: &str, sum: f64, weight: f64) {
        self.call.put(topic::METRIC, name, &Value { weight, ..Value::number(sum) });
    }

    /// Records the mean of `values` over the whole phase. On a GPU, this waits for them.
    pub fn record(&mut self, name: &str, values: &Tensor) {
        let sum = values.detach().sum(tch::Kind::Double).double_value(&[]);
        self.record_sum(name, sum, values.numel() as f64);
    }

    /// Whether a histogram, image or text of this name would be kept: on rank 0, once per step and
    /// phase, and in training only as often as `[plots]` says. Ask before working to make one.
    pub fn is_plotted(&self, name: &str) -> bool {
        self.call.is_plotted(name)
    }

    /// `values` may have any shape; those that aren't finite are left out.
    pub fn record_histogram(&mut self, name: &str, values: &Tensor) {
        self.call.put(topic::HISTOGRAM, name, &lend(values));
    }

    /// `[height, width]`, `[channels, height, width]` with 1, 3 or 4 channels, or a batch of those,
    /// which is laid out as a grid. Values go from 0 to 1, or to 255 in a tensor of `u8`.
    pub fn record_image(&mut self, name: &str, image: &Tensor) {
        self.call.put(topic::IMAGE, name, &lend(image));
    }

    pub fn record_text(&mut self, name: &str, text: &str) {
        self.call.put(topic::TEXT, name, &Value::text(text));
    }
}
