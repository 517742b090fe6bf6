//! A model's step and an event, as the C ABI's topics.

use std::cell::OnceCell;

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_loader::{HostCallbacks, get_matrices, get_metric};
use orchestrator_plugin::boundary::{adopt, lend, tensor_from};
use orchestrator_store::array::Column;
use orchestrator_store::result::StopReason;
use orchestrator_store::rows::Block;
use orchestrator_store::sums::Mean;
use orchestrator_toolbox::loss::Terms;
use orchestrator_vocabulary::{Goal, Phase};

use super::values::{adopt_field, adopt_tensor, lend_field, lend_tensor};
use crate::parts::{Batch, Event, MediaSink, ModelStep};

/// The batch's ids as text, made when they are first asked for.
type Ids = OnceCell<Vec<String>>;

pub struct StepView<'v, 'a> {
    step: &'v mut ModelStep<'a>,
    ids: Ids,
}

impl<'v, 'a> StepView<'v, 'a> {
    pub fn new(step: &'v mut ModelStep<'a>) -> Self {
        Self { step, ids: Ids::new() }
    }
}

impl HostCallbacks for StepView<'_, '_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        match topic {
            topic::PLOTTED => self.step.media.wants(name).then(Value::default),
            _ => lend_batch(self.step.batch, &self.ids, topic, name),
        }
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        match topic {
            topic::OUTPUT => self.step.output(name, adopt_field(name, value)?),
            topic::LOSS => {
                let values = adopt_tensor(&value)
                    .ok_or_else(|| format!("the loss `{name}` is not a tensor"))?;
                let terms = Terms { values, weights: value.weights.map(adopt) };
                self.step.loss(name, terms, Some(value.text).filter(|text| !text.is_empty()))
            }
            topic::METRIC => self.step.record(name, Mean::new(value.number, value.weight)),
            _ => put_media(&self.step.media, topic, name, value),
        }
    }
}

pub struct EventView<'v, 'a> {
    event: &'v mut Event<'a>,
    ids: Ids,
    /// The detail last asked for.
    json: String,
    /// The block last asked for, with its index if it is a gathered one.
    block: Option<(Option<u64>, Block)>,
}

impl<'v, 'a> EventView<'v, 'a> {
    pub fn new(event: &'v mut Event<'a>) -> Self {
        Self { event, ids: Ids::new(), json: String::new(), block: None }
    }

    fn gathered(&mut self, name: &str, index: u64) -> Option<Value<'_>> {
        let gathered = self.event.data.gathered?;
        if self.block.as_ref().is_none_or(|(held, _)| *held != Some(index)) {
            let block = gathered.rows.read(gathered.index.get(index as usize)?);
            // A plugin can't tell an unreadable block from the last, so the event must fail.
            self.event.reply.failed |= block.is_err();
            self.block = Some((Some(index), block.ok()?));
        }
        lend_column(&self.block.as_ref()?.1, name)
    }
}

impl HostCallbacks for EventView<'_, '_> {
    fn get(&mut self, topic: u32, name: &str, index: u64) -> Option<Value<'_>> {
        if topic == topic::GATHERED {
            return self.gathered(name, index);
        }
        let Event { data, metrics, scores, goals, rates, weights, media, .. } = self.event;
        match topic {
            topic::METRIC => get_metric(metrics, name).or_else(|| {
                let (phase, name) = Phase::of_metric(name)?;
                get_metric(scores.get(&phase)?, name)
            }),
            topic::GOAL => Some(Value::text(match goals.get(name)? {
                Goal::Min => "\"min\"",
                Goal::Max => "\"max\"",
            })),
            topic::LEARNING_RATE if name.is_empty() => Some(Value::texts(rates.keys())),
            topic::LEARNING_RATE => rates.get(name).copied().map(Value::number),
            topic::PARAMETER | topic::BUFFER => match name {
                "" => Some(Value::texts(weights.names(topic == topic::BUFFER))),
                _ => weights.get(topic == topic::BUFFER, name).map(lend),
            },
            topic::GRADIENT => lend_tensor(data.gradients, name),
            topic::FIELD if data.gathered.is_some() => {
                lend_column(&self.block.insert((None, (data.gathered?.reread)(index)?)).1, name)
            }
            topic::OUTPUT => lend_field(data.outputs?, name),
            topic::DETAIL if name == "checkpoint" => data.checkpoint.map(Value::text),
            topic::DETAIL if name == "matrices" => get_matrices(metrics, &mut self.json),
            topic::PLOTTED => media.wants(name).then(Value::default),
            _ => lend_batch(data.batch?, &self.ids, topic, name),
        }
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        let event = &mut *self.event;
        match (topic, name) {
            (topic::METRIC, _) => event.record(name, Mean::new(value.number, value.weight))?,
            (topic::LEARNING_RATE, _) => event.set_rate(name, value.number)?,
            (topic::SAMPLING, _) => {
                let bytes = value.array.map_or(&[][..], |array| array.bytes).as_chunks().0;
                event.set_sampling_weights(
                    bytes.iter().copied().map(f32::from_le_bytes).collect(),
                )?;
            }
            (topic::REQUEST, "stop") => event.reply.stop = Some(StopReason::Handler),
            (topic::REQUEST, "stop_early") => event.reply.stop = Some(StopReason::EarlyStopping),
            (topic::REQUEST, "save") => event.reply.save = true,
            (topic::REQUEST, "freeze") => event.freeze(value.text)?,
            (topic::REQUEST, _) => {
                Err(format!("this orchestrator doesn't know the request `{name}`"))?
            }
            _ => put_media(&event.media, topic, name, value)?,
        }
        Ok(())
    }
}

fn lend_batch<'a>(batch: &'a Batch, ids: &'a Ids, topic: u32, name: &str) -> Option<Value<'a>> {
    match (topic, name) {
        (topic::FIELD, _) => lend_field(&batch.fields, name),
        (topic::SAMPLES, "id") => Some(Value::texts(ids.get_or_init(|| batch.id_texts()))),
        _ => None,
    }
}

fn lend_column<'a>(block: &'a Block, name: &str) -> Option<Value<'a>> {
    Some(match name {
        "" => Value::texts(block.fields.keys()),
        "id" => Value { number: f64::from(block.ids_are_rows), ..Value::texts(&block.ids) },
        _ => match block.fields.get(name)? {
            Column::Text(texts) => Value::texts(texts),
            Column::Array(array) => {
                let (shape, bytes) = (&array.shape, &array.bytes);
                Value::array(ArrayRef { dtype: array.dtype as u32, shape, bytes })
            }
        },
    })
}

/// A plugin without libtorch gives an array in place of a tensor.
fn put_media(media: &MediaSink, topic: u32, name: &str, value: Value) -> Result<(), String> {
    let array = || value.array.and_then(tensor_from);
    let refuse = |why: &str| format!("`{name}` can't be recorded: {why}");
    match topic {
        _ if !media.wants(name) => Ok(()),
        topic::HISTOGRAM => {
            let values = adopt_tensor(&value).or_else(array);
            media.histogram(name, &values.ok_or_else(|| refuse("it holds no numbers"))?)
        }
        topic::IMAGE => {
            let images = adopt_tensor(&value).or_else(|| array()?.f_permute([2, 0, 1]).ok());
            let unfilled = || refuse("its bytes don't fill its width and height");
            media.image(name, &images.ok_or_else(unfilled)?)
        }
        topic::TEXT => media.text(name, value.text),
        _ => Ok(()),
    }
}
