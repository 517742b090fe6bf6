//! What a model reads and gives in its step.

use orchestrator_abi::{Value, topic};
use orchestrator_config::experiment::Experiment;
use orchestrator_loader::HostCallbacks;
use orchestrator_plugin::boundary::{adopt, lend};
use orchestrator_store::sums::Means;
use orchestrator_toolbox::loss::Terms;
use tch::{Kind, TchError, Tensor};

use super::recorder::MediaView;
use super::view::record;
use crate::data::{Batch, Field, Fields};

#[derive(Default)]
pub struct Outputs {
    pub fields: Fields,
    /// The fields' names, as the model gave them.
    pub order: Vec<String>,
    pub losses: Vec<ModelLoss>,
    pub scalars: Means,
}

pub struct ModelLoss {
    pub name: String,
    pub terms: Terms,
    /// Losses with weights that have the same weighting share a backward pass.
    pub weighting: String,
}

pub struct StepView<'a> {
    pub batch: &'a Batch,
    pub experiment: &'a Experiment,
    pub media: MediaView<'a>,
    pub outputs: Outputs,
}

impl StepView<'_> {
    /// A model that ends in `squeeze()` drops the dimension of a lone sample too.
    fn by_sample(&self, tensor: Option<Tensor>) -> Option<Tensor> {
        let tensor = tensor.filter(Tensor::defined)?;
        let is_squeezed = self.batch.ids.len() == 1 && tensor.size().first() != Some(&1);
        Some(if is_squeezed { tensor.unsqueeze(0) } else { tensor })
    }

    fn take_loss(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let samples = [self.batch.ids.len() as i64];
        let failed = |error: TchError| format!("the loss `{name}`: {error}");
        let values = self.by_sample(value.tensor.map(adopt));
        let values = values.ok_or_else(|| format!("the loss `{name}` is not a tensor"))?;
        let weights = value.weights.map(|weights| adopt(weights).f_detach());
        let weights = weights.transpose().map_err(failed)?;
        for (what, tensor) in [("values", &values)]
            .into_iter()
            .chain(weights.iter().map(|weights| ("weights", weights)))
        {
            if tensor.size() != samples {
                let shape = tensor.size();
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
        let weighting = if value.text.is_empty() { name } else { value.text }.to_owned();
        self.outputs.losses.push(ModelLoss {
            name: name.to_owned(),
            terms: Terms { values, weights },
            weighting,
        });
        Ok(())
    }
}

impl HostCallbacks for StepView<'_> {
    fn get(&mut self, topic: u32, name: &str, index: u64) -> Option<Value<'_>> {
        match topic {
            topic::PLOTTED => self.media.get(topic, name, index),
            _ => self.batch.shared(topic, name),
        }
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        match topic {
            topic::OUTPUT => {
                let tensor = self.by_sample(value.tensor.map(adopt));
                let field =
                    Field::adopt(name, tensor.as_ref().map_or(value, lend), self.batch.ids.len())?;
                self.outputs.fields.insert(name.to_owned(), field);
                self.outputs.order.push(name.to_owned());
                Ok(())
            }
            topic::LOSS => self.take_loss(name, &value),
            topic::METRIC => record(&mut self.outputs.scalars, name, &value, self.experiment),
            _ => self.media.put(topic, name, value),
        }
    }
}
