//! `[handlers.hard_examples]`: lists each epoch's worst samples, and can have them drawn more
//! often.

mod list;
mod picture;

use itertools::Itertools;
use list::{Entry, List};
use orchestrator_plugin_base::{
    Block, Context, DataDescription, Event, Handler, INPUT, Invalid, Phase, Result, SampleId,
    Setup, TARGET, export,
};
use serde::Deserialize;
use serde_json::Value;
use smart_default::SmartDefault;

const LOSS: &str = "loss";
const PREDICTION: &str = "prediction";

#[derive(SmartDefault, Deserialize)]
#[serde(default)]
struct Parameters {
    /// How many samples to list for each epoch and phase.
    #[default(10)]
    k: usize,
    #[default(vec![Phase::Train, Phase::Valid])]
    phases: Vec<Phase>,
    #[default(Mining::Switch(false))]
    mining: Mining,
    #[default(true)]
    images: bool,
}

/// The share of the next epoch's draws that follow the loss.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true, false or a share such as 0.5")]
enum Mining {
    Switch(bool),
    Share(f64),
}

struct HardExamples {
    parameters: Parameters,
    mined_share: f64,
    data: DataDescription,
    list: List,
}

impl Handler for HardExamples {
    type Parameters = Parameters;

    fn new(parameters: Parameters, setup: &mut Setup) -> Result<Self> {
        Invalid::unless(parameters.k > 0, "k", "must be at least 1")?;
        let mined_share = match parameters.mining {
            Mining::Switch(is_on) => f64::from(is_on) / 2.0,
            Mining::Share(share) => share,
        };
        let message = "must be from 0 to below 1, so that easy samples are still drawn";
        Invalid::unless((0.0..1.0).contains(&mined_share), "mining", message)?;
        let data = setup.data().clone();
        // Masks would be costly to gather and of no use in a list.
        let fields = match data.fields.get(TARGET) {
            Some(target) if target.shape.len() < 2 => &[LOSS, PREDICTION, TARGET][..],
            Some(_) => &[LOSS],
            None => &[LOSS, PREDICTION],
        };
        parameters.phases.iter().for_each(|phase| setup.gather(*phase, fields));
        if mined_share > 0.0 {
            setup.gather(Phase::Train, &[LOSS]);
        }
        let handlers = setup.experiment()["handlers"].as_object().into_iter().flatten();
        let is_alone = handlers.filter(|(_, table)| table["type"] == "hard_examples").count() <= 1;
        let name = if is_alone { "hard_examples" } else { setup.name() };
        let list = List::new(setup.run_dir().join(format!("{name}.jsonl")));
        Ok(Self { parameters, mined_share, data, list })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let phase = event.phase().context("outputs are gathered in a phase")?;
        let (mut losses, mut ids) = (Vec::new(), Vec::new());
        for block in event.gathered() {
            losses.extend(
                block.numbers(LOSS).with_context(|| format!("{phase} has no loss"))?.values,
            );
            ids.extend(block.typed_ids());
        }
        if self.parameters.phases.contains(&phase) {
            let entries =
                self.entries(event, phase, &worst(&losses, &ids, self.parameters.k), &losses);
            self.list.replace(event.epoch(), phase, &entries)?;
        }
        if phase == Phase::Train && self.mined_share > 0.0 {
            event.set_sampling_weights(&weights(&losses, self.mined_share));
        }
        Ok(())
    }
}

impl HardExamples {
    /// One for each of the gathered samples `chosen`, in that order.
    fn entries(&self, event: &Event, phase: Phase, chosen: &[usize], losses: &[f64]) -> Vec<Entry> {
        let has_images =
            self.parameters.images && self.data.input_shape().is_some_and(picture::fits);
        let mut waiting = chosen.iter().copied().zip(0..).sorted().peekable();
        let (mut entries, mut first) = (Vec::new(), 0);
        for block in event.gathered() {
            let end = first + block.sample_ids().len();
            while let Some((sample, rank)) = waiting.next_if(|(sample, _)| *sample < end) {
                let input = has_images.then(|| event.reread(sample, INPUT)).flatten();
                let entry = Entry {
                    epoch: event.epoch(),
                    phase,
                    id: block.typed_ids().swap_remove(sample - first),
                    loss: losses[sample] as f32,
                    prediction: self.answer(&block, PREDICTION, sample - first),
                    target: self.answer(&block, TARGET, sample - first),
                    image: input.and_then(|input| picture::draw(&input.shape[1..], &input.values)),
                };
                entries.push((rank, entry));
            }
            first = end;
        }
        entries.sort_by_key(|(rank, _): &(usize, _)| *rank);
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// With classes by their names, which are numbers if all are.
    fn answer(&self, block: &Block, field: &str, sample: usize) -> Value {
        let Some(numbers) = block.numbers(field) else {
            return block.texts(field).map(|mut texts| texts.swap_remove(sample)).into();
        };
        let classes = &self.data.classes;
        let is_number = |name: &String| name.parse::<i64>().is_ok_and(|n| n.to_string() == *name);
        let are_numbers = classes.iter().all(is_number);
        let show = |value: &f64| match classes.get(*value as usize).filter(|_| *value >= 0.0) {
            _ if value.fract() != 0.0 => (*value as f32).to_string().parse::<f64>().ok().into(),
            Some(name) if are_numbers => name.parse::<i64>().ok().into(),
            Some(name) => name.as_str().into(),
            None => Value::from(*value as i64),
        };
        match numbers.row(sample) {
            [value] => show(value),
            values => values.iter().map(show).collect(),
        }
    }
}

/// NaN is the worst of all, and ties keep their order. A sample that was drawn twice is listed
/// once.
fn worst(losses: &[f64], ids: &[SampleId], count: usize) -> Vec<usize> {
    let badness =
        |sample: &usize| if losses[*sample].is_nan() { f64::INFINITY } else { losses[*sample] };
    let samples = (0..losses.len()).sorted_by(|a, b| badness(b).total_cmp(&badness(a)));
    samples.unique_by(|sample| ids[*sample].to_string()).take(count).collect()
}

/// Their mean is 1 in every epoch, so they compare with those that undrawn samples keep.
fn weights(losses: &[f64], share: f64) -> Vec<f32> {
    let floor = losses.iter().copied().filter(|loss| loss.is_finite()).fold(0.0, f64::min);
    let excess = |loss: &f64| if loss.is_finite() { loss - floor } else { 0.0 };
    let mean = losses.iter().map(excess).sum::<f64>() / losses.len() as f64;
    let weight = |loss| if mean > 0.0 { 1.0 - share + share * excess(loss) / mean } else { 1.0 };
    losses.iter().map(|loss| weight(loss) as f32).collect()
}

export!(handler "hard_examples" => HardExamples);
