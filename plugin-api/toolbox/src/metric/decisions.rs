//! Reads outputs and targets as a binary, multiclass or multilabel problem.
//!
//! Only shapes and options decide which, so every batch on every rank is read the same way.

use tch::{Kind, Tensor};

use super::Problem;
use crate::error::{Fit, require};
use crate::pair::{IGNORED, NO_CLASS, Pair, require_probabilities, to_vec, whole_numbers};

/// The options that all such metrics have.
pub(super) struct Reading {
    pub task: Option<Problem>,
    pub num_classes: Option<i64>,
    pub num_labels: Option<i64>,
    pub from_logits: bool,
    pub ignore_index: Option<i64>,
}

macro_rules! reading {
    ($options:expr, $ignore_index:expr) => {
        $crate::metric::decisions::Reading {
            task: $options.task,
            num_classes: $options.num_classes,
            num_labels: $options.num_labels,
            from_logits: $options.from_logits,
            ignore_index: $ignore_index,
        }
    };
}
pub(super) use reading;

pub(super) struct Decisions {
    /// `[positions of all samples, width]`
    pub scores: Tensor,
    /// The number of classes or labels; 1 for a binary problem.
    pub width: usize,
    /// How many rows of the scores belong to each sample.
    pub positions: usize,
    /// Whether each position has just one class.
    pub multiclass: bool,
    /// A class number for each row of the scores, or else 0 or 1 for each score; or [`IGNORED`].
    pub truth: Vec<i64>,
    from_logits: bool,
}

impl Decisions {
    pub fn read(pair: &Pair, reading: &Reading) -> Fit<Self> {
        let Reading { task, from_logits, ignore_index, .. } = *reading;
        let (classes, elementwise) = (pair.classes(), pair.is_elementwise());
        let task = task.unwrap_or(match elementwise {
            false => Problem::Multiclass,
            true => Problem::Multilabel,
        });
        check_counts(reading, task, classes)?;
        if !from_logits {
            require_probabilities(&pair.output, "outputs (`from_logits` is false)")?;
        }
        let rows = pair.rows(&pair.output);
        let (scores, width, truth) = match (task, elementwise) {
            (Problem::Multiclass, false) => (rows, classes, pair.class_numbers(ignore_index)?),
            (Problem::Multiclass, true) => {
                require!(classes > 1, "expected an output for each of 2 or more classes");
                require!(ignore_index.is_none(), "`ignore_index` needs a target of class numbers");
                (rows, classes, to_vec(&pair.rows(&pair.probability_target()?).argmax(1, false))?)
            }
            (Problem::Binary, false) => {
                require!(
                    classes == 2,
                    "expected one or two outputs per target, as `task` is binary"
                );
                let (no, yes) = (rows.narrow(1, 0, 1), rows.narrow(1, 1, 1).to_kind(Kind::Double));
                (if from_logits { yes - no } else { yes }, 1, pair.class_numbers(ignore_index)?)
            }
            (Problem::Binary, true) => (rows.reshape([-1, 1]), 1, labels(pair, ignore_index)?),
            _ => (rows, classes, labels(pair, ignore_index)?),
        };
        let multiclass = task == Problem::Multiclass;
        // A binary `task` reads each of several outputs as a position of its own.
        let pooled = if elementwise { classes / width } else { 1 };
        let positions = (pair.positions() * pooled) as usize;
        Ok(Self { scores, width: width as usize, positions, multiclass, truth, from_logits })
    }

    /// The counterpart of `truth`. The target counts as predicted if it is among the best `top_k`.
    pub fn predicted(&self, top_k: i64, threshold: f64) -> Fit<Vec<i64>> {
        if !self.multiclass {
            require!(top_k == 1, "`top_k` needs an output per class and a target of class numbers");
            let cut =
                if self.from_logits { (threshold / (1.0 - threshold)).ln() } else { threshold };
            return to_vec(&self.scores.gt(cut));
        }
        require!(threshold == 0.5, "`threshold` needs a binary or multilabel `task`");
        if top_k == 1 {
            return to_vec(&self.scores.argmax(1, false));
        }
        require!(
            top_k as usize <= self.width,
            "`top_k` is {top_k}, of only {} classes",
            self.width
        );
        let best: Vec<i64> = to_vec(&self.scores.topk(top_k, 1, true, true).1)?;
        let rows = best.chunks(top_k as usize).zip(&self.truth);
        Ok(rows.map(|(best, truth)| if best.contains(truth) { *truth } else { best[0] }).collect())
    }

    /// The index, truth and prediction of all that isn't ignored.
    pub fn outcomes(&self, predicted: &[i64]) -> impl Iterator<Item = (usize, usize, usize)> {
        let all = self.truth.iter().zip(predicted).enumerate();
        all.filter(|(_, (truth, _))| **truth != IGNORED)
            .map(|(index, (&truth, &predicted))| (index, truth as usize, predicted as usize))
    }
}

fn check_counts(reading: &Reading, task: Problem, classes: i64) -> Fit<()> {
    if let Some(stated) = reading.num_classes {
        // One logit tells two classes apart.
        let binary = stated == 2 && (classes == 1 || task == Problem::Binary);
        require!(
            stated == classes || binary,
            "`num_classes` is {stated}; the output has {classes}"
        );
    }
    if let Some(stated) = reading.num_labels {
        require!(task != Problem::Multiclass, "`num_labels` needs a target of the output's shape");
        require!(stated == classes, "`num_labels` is {stated}; the output has {classes}");
    }
    Ok(())
}

fn labels(pair: &Pair, ignore_index: Option<i64>) -> Fit<Vec<i64>> {
    let expected = "0 or 1 for each output (for classes, give one output per class; for class \
                    probabilities, set `task` to multiclass)";
    let target = pair.rows(&pair.elementwise_target_as(pair.target.kind())?);
    let mut labels = whole_numbers(&target, expected)?;
    for label in &mut labels {
        if Some(*label) == ignore_index || *label == NO_CLASS {
            *label = IGNORED;
        } else {
            require!(matches!(*label, 0 | 1), "the target holds {label}; expected {expected}");
        }
    }
    Ok(labels)
}
