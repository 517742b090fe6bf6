//! `--probabilities`: what the model's output says of each class, as the run's loss reads it.

use std::collections::BTreeSet;

use itertools::iproduct;
use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_config::options::parts::LossOptions;
use orchestrator_store::array::Column;
use orchestrator_store::rows::{Block, PREDICTION};
use orchestrator_vocabulary::loss::{Dice, Focal, LossKind};
use orchestrator_vocabulary::{DataDescription, OUTPUT, TARGET, Task, listing};

/// What turns outputs into probabilities.
#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Softmax,
    Sigmoid,
    Identity,
}

pub struct Probabilities {
    /// The field that they are read off.
    pub source: String,
    pub names: Vec<String>,
    activation: Activation,
    /// The dimension of classes, in one sample. `None` if a sample is one number.
    axis: Option<usize>,
    /// One output stands for the second of two classes.
    is_binary: bool,
    /// A class that the loss ignores is never predicted.
    ignored: Option<usize>,
}

fn refusal(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(format!("--probabilities {why}"))
}

/// The losses that compare an output with the target, with how each reads that output. One in
/// Python, and one that the model gives, is taken to read logits.
fn readers<'a>(
    experiment: &'a Experiment,
    data: &DataDescription,
) -> Result<Vec<(Option<&'a LossOptions>, Activation)>, Refusal> {
    let usual = match data.task {
        Some(Task::Regression) => {
            return Err(refusal("needs classes, and the run is a regression"));
        }
        Some(Task::Multilabel) => Activation::Sigmoid,
        _ => Activation::Softmax,
    };
    let losses = experiment.losses.values();
    let losses =
        Vec::from_iter(losses.filter(|it| it.binding.target == TARGET && !it.only_scales()));
    if losses.is_empty() && data.task.is_some() {
        return Ok(vec![(None, usual)]);
    }
    let read = losses.into_iter().filter_map(|it| Some((Some(it), activation_of(it, usual)?)));
    Some(Vec::from_iter(read)).filter(|read| !read.is_empty()).ok_or_else(|| {
        refusal("needs an output that scores the classes, and no loss of the run reads one so")
    })
}

fn activation_of(loss: &LossOptions, usual: Activation) -> Option<Activation> {
    use LossKind::{BceWithLogits, CrossEntropy, KlDiv, Nll};
    Some(match (&loss.kind, loss.name_in_python()) {
        _ if loss.is_bce() => Activation::Identity,
        (None, Some("BCEWithLogitsLoss" | "binary_cross_entropy_with_logits")) => {
            Activation::Sigmoid
        }
        (None, _) => usual,
        (Some(kind), _) => match kind {
            CrossEntropy(_) | Nll(_) | KlDiv(_) => Activation::Softmax,
            LossKind::Dice(Dice { softmax: true, .. }) => Activation::Softmax,
            LossKind::Focal(Focal { use_softmax: true, .. }) => Activation::Softmax,
            LossKind::Dice(Dice { sigmoid: false, .. }) => Activation::Identity,
            BceWithLogits(_) | LossKind::Dice(_) | LossKind::Focal(_) => Activation::Sigmoid,
            _ => return None,
        },
    })
}

impl Probabilities {
    /// Refuses what can be told before any sample is predicted.
    pub fn check(experiment: &Experiment, data: &DataDescription) -> Result<(), Refusal> {
        readers(experiment, data).map(drop)
    }

    /// `block` shows the outputs that the model gives.
    pub fn new(
        experiment: &Experiment,
        data: &DataDescription,
        block: &Block,
    ) -> Result<Self, Refusal> {
        // The main output is called `output` here, whatever a loss calls it.
        let source_of = |loss: Option<&LossOptions>| {
            let named = loss.and_then(|it| it.binding.output.clone());
            named.filter(|name| block.fields.contains_key(name)).unwrap_or(OUTPUT.into())
        };
        let mut readers = readers(experiment, data)?;
        readers.retain(|(loss, _)| block.fields.contains_key(&source_of(*loss)));
        let sources = Vec::from_iter(BTreeSet::from_iter(readers.iter().map(|it| source_of(it.0))));
        let source = match &sources[..] {
            [only] => only.clone(),
            _ if sources.iter().any(|it| it == OUTPUT) => OUTPUT.into(),
            _ => {
                let names = listing(&Vec::from_iter(block.fields.keys()));
                return Err(refusal(format!(
                    "can't tell which of {names} scores the classes; call it `output` in \
                     `model.outputs`"
                )));
            }
        };
        let chosen = readers.into_iter().filter(|(loss, _)| source_of(*loss) == source);
        let chosen = chosen.min_by_key(|(loss, _)| {
            let kind = loss.and_then(|it| it.kind.as_ref());
            let ignores = kind.and_then(LossKind::ignore_index).is_some();
            (kind.and_then(LossKind::implied_task) != data.task, !ignores)
        });
        let (Some((loss, activation)), Column::Array(array)) = (chosen, &block.fields[&source])
        else {
            return Err(refusal(format!("needs numbers, and `{source}` is text")));
        };

        if loss.is_none_or(|it| it.kind.is_none()) && !block.fields.contains_key(PREDICTION) {
            return Err(refusal(format!("needs a score for each class, and `{source}` isn't one")));
        }

        let (class_dim, shape) = (loss.map_or(1, |it| it.binding.class_dim), &array.shape);
        let axis = (class_dim.rem_euclid(shape.len() as i64) as usize).checked_sub(1);
        let width = axis.map_or(1, |axis| shape[axis + 1] as usize);
        let is_binary = width == 1 && data.classes.len() == 2;
        let activation = match activation {
            Activation::Softmax if is_binary => Activation::Sigmoid,
            Activation::Softmax if width == 1 && data.classes.len() != 1 => {
                return Err(refusal(format!(
                    "needs a score for each class, and `{source}` has one"
                )));
            }
            other => other,
        };
        let names = match data.classes.is_empty() {
            true => label_names(experiment, width),
            false => data.classes.clone(),
        };
        let ignored = loss.and_then(|it| it.kind.as_ref()?.ignore_index()).and_then(|label| {
            let named = data.classes.iter().position(|name| name.parse() == Ok(label as f64));
            named.or(label.try_into().ok())
        });
        Ok(Self { source, names, activation, axis, is_binary, ignored })
    }

    /// From one sample's output and its shape. The classes come first, and then any positions.
    pub fn of(&self, output: &[f64], shape: &[usize]) -> (Vec<f32>, Vec<usize>) {
        let (before, width, after) = match self.axis.filter(|axis| *axis < shape.len()) {
            Some(axis) => (&shape[..axis], shape[axis], &shape[axis + 1..]),
            None => (shape, 1, &[][..]),
        };
        let [outer, inner]: [usize; 2] = [before, after].map(|sizes| sizes.iter().product());
        let mut values = vec![0.0; self.names.len() * outer * inner];
        for (position, (major, minor)) in iproduct!(0..outer, 0..inner).enumerate() {
            let scores = (0..width).map(|class| output[(major * width + class) * inner + minor]);
            for (class, probability) in self.at_position(scores).into_iter().enumerate() {
                values[class * outer * inner + position] = probability as f32;
            }
        }
        (values, [&[self.names.len()], before, after].concat())
    }

    /// An output that stands for no class takes no part.
    fn at_position(&self, scores: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut scores = Vec::from_iter(scores.take(self.names.len()));
        let sigmoid = |score: f64| 1.0 / (1.0 + (-score).exp());
        match (self.activation, self.is_binary) {
            (Activation::Identity, true) => vec![1.0 - scores[0], scores[0]],
            (Activation::Identity, false) => scores,
            (_, true) => vec![sigmoid(-scores[0]), sigmoid(scores[0])],
            (Activation::Sigmoid, false) => scores.into_iter().map(sigmoid).collect(),
            (Activation::Softmax, false) => {
                if let Some(score) = self.ignored.and_then(|class| scores.get_mut(class)) {
                    *score = f64::NEG_INFINITY;
                }
                let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let powers = scores.iter().map(|score| (score - highest).exp());
                let sum: f64 = powers.clone().sum();
                powers.map(|power| power / sum).collect()
            }
        }
    }
}

/// The target columns, the items of a target that is a list, or else the outputs' numbers.
fn label_names(experiment: &Experiment, count: usize) -> Vec<String> {
    let train = experiment.data.get("train").and_then(|it| it.files()?.target.as_ref());
    match train.map_or(&[][..], |names| names.as_slice()) {
        names if names.len() == count => names.to_vec(),
        [list] => (0..count).map(|index| format!("{list}[{index}]")).collect(),
        _ => (0..count).map(|index| index.to_string()).collect(),
    }
}
