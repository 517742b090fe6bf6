//! What a plugin can read and ask for during an event.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Range;

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_config::experiment::Experiment;
use orchestrator_loader::{HostCallbacks, get_matrices, get_metric};
use orchestrator_store::array::Column;
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::Progress;
use orchestrator_store::result::StopReason;
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_store::sums::{Mean, Means, add_mean};
use orchestrator_vocabulary::{Goal, LOSS, Phase, unknown_name};
use tch::Tensor;

use super::recorder::MediaView;
use super::{Copies, Reply};
use crate::data::{Batch, Fields, shared_field};
use crate::state::{Weights, shared};

/// What is there only at some events.
#[derive(Clone, Copy, Default)]
pub struct Scene<'a> {
    pub batch: Option<&'a Batch>,
    pub outputs: Option<&'a Fields>,
    pub gradients: &'a [(String, Tensor)],
    pub gathered: Option<&'a Gathered<'a>>,
    /// At `outputs_gathered`: reads the nth gathered sample from the data again.
    pub reread: Option<&'a dyn Fn(u64) -> Option<Block>>,
    pub checkpoint: Option<&'a str>,
}

pub struct Gathered<'a> {
    pub rows: &'a RowLog,
    pub index: Vec<Range<u64>>,
}

type Rates = BTreeMap<String, f64>;

pub struct EventView<'a> {
    pub scene: Scene<'a>,
    pub metrics: &'a Metrics,
    pub progress: &'a Progress,
    pub experiment: &'a Experiment,
    pub weights: &'a Weights,
    /// `None` for the model, whose weights they are.
    pub copies: Option<Copies>,
    /// Few calls ask for them.
    pub rates: LazyCell<Rates, &'a dyn Fn() -> Rates>,
    pub goals: &'a BTreeMap<String, Goal>,
    pub reply: &'a mut Reply,
    pub media: MediaView<'a>,
    /// The detail last asked for.
    pub json: String,
    /// The gathered block last asked for.
    pub block: Option<(u64, Block)>,
}

impl EventView<'_> {
    fn gathered(&mut self, name: &str, index: u64) -> Option<Value<'_>> {
        let gathered = self.scene.gathered?;
        if self.block.as_ref().is_none_or(|(held, _)| *held != index) {
            let block = gathered.rows.read(gathered.index.get(index as usize)?);
            // A plugin can't tell an unreadable block from the last, so the event must fail
            // instead.
            self.reply.failed |= block.is_err();
            self.block = Some((index, block.ok()?));
        }
        let (_, block) = self.block.as_ref()?;
        Some(match name {
            "" => Value::texts(block.fields.keys()),
            "id" => Value { number: f64::from(block.ids_are_rows), ..Value::texts(&block.ids) },
            _ => match block.fields.get(name)? {
                Column::Text(texts) => Value::texts(texts),
                Column::Array(array) => Value::array(ArrayRef {
                    dtype: array.dtype as u32,
                    shape: &array.shape,
                    bytes: &array.bytes,
                }),
            },
        })
    }

    fn request(&mut self, name: &str, stage: &str) -> Result<(), String> {
        match name {
            "stop" => self.reply.stop = Some(StopReason::Handler),
            "stop_early" => self.reply.stop = Some(StopReason::EarlyStopping),
            "save" => self.reply.save = true,
            "freeze" => {
                let stages = self.experiment.training.stage_names();
                if !stages.iter().any(|each| each == stage) {
                    return Err(unknown_name("stage", stage, &stages));
                }
                self.reply.freeze.insert(stage.to_owned());
            }
            _ => return Err(format!("this orchestrator doesn't know the request `{name}`")),
        }
        Ok(())
    }
}

impl HostCallbacks for EventView<'_> {
    fn get(&mut self, topic: u32, name: &str, index: u64) -> Option<Value<'_>> {
        match topic {
            topic::METRIC => get_metric(self.metrics, name).or_else(|| {
                let (phase, name) = Phase::of_metric(name)?;
                get_metric(self.progress.scores.get(&phase)?, name)
            }),
            topic::GOAL => self
                .goals
                .get(name)
                .map(|goal| Value::text(if *goal == Goal::Min { "\"min\"" } else { "\"max\"" })),
            topic::LEARNING_RATE if name.is_empty() => Some(Value::texts(self.rates.keys())),
            topic::LEARNING_RATE => self.rates.get(name).copied().map(Value::number),
            topic::PARAMETER | topic::BUFFER => {
                let Weights { parameters, buffers, .. } = self.weights;
                let named = if topic == topic::PARAMETER { parameters } else { buffers };
                let value = shared(named, self.weights.listed_name(name))?;
                match &mut self.copies {
                    Some(copies) => copies.lend(name, value),
                    None => Some(value),
                }
            }
            topic::GRADIENT => shared(self.scene.gradients, name),
            topic::FIELD if self.scene.reread.is_some() => {
                self.block = Some((u64::MAX, self.scene.reread?(index)?));
                self.gathered(name, u64::MAX)
            }
            topic::FIELD | topic::SAMPLES => self.scene.batch?.shared(topic, name),
            topic::OUTPUT => shared_field(self.scene.outputs?, name),
            topic::DETAIL if name == "checkpoint" => self.scene.checkpoint.map(Value::text),
            topic::DETAIL if name == "matrices" => get_matrices(self.metrics, &mut self.json),
            topic::GATHERED => self.gathered(name, index),
            _ => self.media.get(topic, name, index),
        }
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        match topic {
            topic::METRIC => record(&mut self.reply.records, name, &value, self.experiment),
            topic::SAMPLING if self.scene.gathered.is_some() => {
                let bytes = value.array.map_or(&[][..], |array| array.bytes).as_chunks().0;
                self.reply.sampling_weights =
                    Some(bytes.iter().copied().map(f32::from_le_bytes).collect());
                Ok(())
            }
            topic::SAMPLING => Err("sampling weights can be set at outputs_gathered only".into()),
            topic::REQUEST => self.request(name, value.text),
            topic::LEARNING_RATE if !self.experiment.optimizers.contains_key(name) => Err(
                unknown_name("optimizer", name, &Vec::from_iter(self.experiment.optimizers.keys())),
            ),
            topic::LEARNING_RATE if value.number.is_finite() && value.number >= 0.0 => {
                self.reply.rates.insert(name.to_owned(), value.number);
                Ok(())
            }
            topic::LEARNING_RATE => Err(format!("{} is no learning rate", value.number)),
            _ => self.media.put(topic, name, value),
        }
    }
}

pub fn record(
    records: &mut Means,
    name: &str,
    value: &Value,
    experiment: &Experiment,
) -> Result<(), String> {
    if name.is_empty()
        || name == LOSS
        || experiment.metrics.contains_key(name)
        || experiment.losses.contains_key(name)
    {
        return Err(format!(
            "it recorded `{name}`, but that name is the engine's own; pick another"
        ));
    }
    add_mean(records, name, Mean::new(value.number, value.weight));
    Ok(())
}
