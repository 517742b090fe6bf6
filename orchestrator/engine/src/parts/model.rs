//! The model, and what it reads and gives in its step.

use orchestrator_config::experiment::Experiment;
use orchestrator_config::seed;
use orchestrator_loader::Moment;
use orchestrator_store::sums::{Mean, Means};
use orchestrator_toolbox::loss::Terms;
use orchestrator_vocabulary::Phase;
use tch::{Kind, TchError, Tensor};

use super::batch::{Batch, Field, Fields};
use super::event::Handler;
use super::recorder::MediaSink;
use super::reply::record;
use super::stop::Result;

/// It gets each event before the handlers do.
pub trait Model: Handler {
    /// Never called with an empty batch.
    fn step(&mut self, step: &mut ModelStep) -> Result<()>;

    /// A training batch's graph is used up, so the tensors in it may be changed now.
    fn after_backward(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether its state differs from shard to shard. Each shard then saves one line of text, and
    /// `load_state` merges the lines that it is given.
    fn has_state_per_shard(&self) -> bool {
        false
    }

    /// Takes on one shard's part of such lines, however many they are.
    fn load_shard(&mut self, _lines: &str, _shard: u32, _shards: u32) -> Result<()> {
        Ok(())
    }
}

/// A loss of the user's own, on an output and its target.
pub trait Loss {
    fn compute(&self, output: &Tensor, target: &Tensor) -> Result<Terms>;
}

pub struct ModelStep<'a> {
    pub moment: &'a Moment<'a>,
    pub batch: &'a Batch,
    pub media: MediaSink<'a>,
    pub(crate) experiment: &'a Experiment,
    pub(crate) outputs: Outputs,
}

#[derive(Default)]
pub struct Outputs {
    pub fields: Fields,
    /// The fields' names, as the model gave them.
    pub order: Vec<String>,
    pub losses: Vec<ModelLoss>,
    pub scalars: Means,
    /// What is still to be added to those sums, from a GPU.
    pub addends: Vec<(String, Tensor)>,
}

pub struct ModelLoss {
    pub name: String,
    pub terms: Terms,
    /// Losses with weights that have the same weighting share a backward pass.
    pub weighting: String,
}

/// A batch that the model has worked on.
pub struct Forward<'a> {
    pub moment: Moment<'a>,
    pub shard: u32,
    pub batch: Batch,
    pub outputs: Outputs,
}

impl Forward<'_> {
    pub fn phase(&self) -> Phase {
        self.moment.phase.unwrap_or(Phase::Test)
    }
}

/// The same on every rank. Evaluation draws the same numbers whenever it runs, so that it gives the
/// same score.
pub fn batch_seed(run_seed: u64, moment: &Moment) -> u64 {
    let step = if moment.phase == Some(Phase::Train) { moment.step } else { 0 };
    seed::derive(run_seed, moment.stage.unwrap_or("batch"), &[step, moment.batch])
}

impl ModelStep<'_> {
    pub fn output(&mut self, name: &str, field: Field) -> Result<(), String> {
        let field = match field {
            Field::Tensor(tensor) => Field::Tensor(self.by_sample(tensor)),
            texts => texts,
        };
        self.outputs.fields.insert(name.to_owned(), field.of_samples(name, self.batch.ids.len())?);
        self.outputs.order.push(name.to_owned());
        Ok(())
    }

    pub fn loss(
        &mut self,
        name: &str,
        terms: Terms,
        weighting: Option<&str>,
    ) -> Result<(), String> {
        let samples = [self.batch.ids.len() as i64];
        let failed = |error: TchError| format!("the loss `{name}`: {error}");
        let values = self.by_sample(terms.values);
        let weights =
            terms.weights.map(|weights| weights.f_detach()).transpose().map_err(failed)?;
        for (what, tensor) in [("values", Some(&values)), ("weights", weights.as_ref())] {
            if let Some(shape) = tensor.map(Tensor::size).filter(|shape| *shape != samples) {
                return Err(format!(
                    "the loss `{name}` has {what} of shape {shape:?}, and needs one per sample: \
                     {samples:?}"
                ));
            }
        }
        if self.outputs.losses.iter().any(|loss| loss.name == name) {
            return Err(format!("it gave the loss `{name}` twice"));
        }
        // A sum over the batch could overflow half precision.
        let values = match values.f_kind().map_err(failed)? {
            Kind::Double => values,
            _ => values.f_to_kind(Kind::Float).map_err(failed)?,
        };
        let (terms, weighting) = (Terms { values, weights }, weighting.unwrap_or(name).to_owned());
        self.outputs.losses.push(ModelLoss { name: name.to_owned(), terms, weighting });
        Ok(())
    }

    pub fn record(&mut self, name: &str, mean: Mean) -> Result<(), String> {
        record(&mut self.outputs.scalars, name, mean, self.experiment)
    }

    /// As `record`, with a sum that is read when the step waits for its GPU anyway.
    pub fn record_later(&mut self, name: &str, sum: Tensor, weight: f64) -> Result<(), String> {
        self.outputs.addends.push((name.to_owned(), sum));
        self.record(name, Mean::new(0.0, weight))
    }

    /// A model that ends in `squeeze()` drops the dimension of a lone sample too.
    fn by_sample(&self, tensor: Tensor) -> Tensor {
        let is_squeezed = self.batch.ids.len() == 1 && tensor.size().first() != Some(&1);
        if is_squeezed { tensor.unsqueeze(0) } else { tensor }
    }
}
