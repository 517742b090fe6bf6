//! Reads outputs and targets as a binary, multiclass or multilabel problem.
//!
//! Only shapes and options decide which, so every batch on every rank is read the same way.

use tch::{Kind, Tensor};

use super::Problem;
use crate::error::{Fit, require};
use crate::pair::{IGNORED, NO_CLASS, Pair, to_vec};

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
    pub truth: Tensor,
    pub from_logits: bool,
}

/// Downloads of the truth, and of the `top_k` best answers to each.
pub(super) struct Outcomes {
    truth: Tensor,
    best: Tensor,
    top_k: usize,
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
            pair.require_probabilities(&pair.output, "outputs (`from_logits` is false)")?;
        }
        let rows = pair.rows(&pair.output);
        let numbers = || pair.class_numbers(ignore_index).map(|all| Tensor::from_slice(&all));
        let (scores, width, truth) = match (task, elementwise) {
            (Problem::Multiclass, false) => (rows, classes, numbers()?),
            (Problem::Multiclass, true) => {
                require!(classes > 1, "expected an output for each of 2 or more classes");
                require!(ignore_index.is_none(), "`ignore_index` needs a target of class numbers");
                (rows, classes, pair.rows(&pair.probability_target()?).argmax(1, false))
            }
            (Problem::Binary, false) => {
                require!(
                    classes == 2,
                    "expected one or two outputs per target, as `task` is binary"
                );
                let (no, yes) = (rows.narrow(1, 0, 1), rows.narrow(1, 1, 1).to_kind(Kind::Double));
                (if from_logits { yes - no } else { yes }, 1, numbers()?)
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

    /// The counterpart of `truth`, or the best `top_k` classes for each row.
    pub fn predicted(&self, top_k: i64, threshold: f64) -> Fit<Tensor> {
        if !self.multiclass {
            require!(top_k == 1, "`top_k` needs an output per class and a target of class numbers");
            let cut =
                if self.from_logits { (threshold / (1.0 - threshold)).ln() } else { threshold };
            return Ok(self.scores.gt(cut));
        }
        require!(threshold == 0.5, "`threshold` needs a binary or multilabel `task`");
        if top_k == 1 {
            return Ok(self.scores.argmax(1, false));
        }
        require!(
            top_k as usize <= self.width,
            "`top_k` is {top_k}, of only {} classes",
            self.width
        );
        Ok(self.scores.topk(top_k, 1, true, true).1)
    }

    pub fn outcomes(&self, pair: &Pair, top_k: i64, threshold: f64) -> Fit<Outcomes> {
        let best = pair.download(&self.predicted(top_k, threshold)?);
        Ok(Outcomes { truth: pair.download(&self.truth), best, top_k: top_k as usize })
    }
}

impl Outcomes {
    /// The index, truth and prediction of all that isn't ignored. The truth counts as predicted if
    /// it is among the best.
    pub fn counted(&self) -> Fit<impl Iterator<Item = (usize, usize, usize)>> {
        let (truth, best): (Vec<i64>, Vec<i64>) = (to_vec(&self.truth)?, to_vec(&self.best)?);
        let counted = truth.into_iter().enumerate().filter(|(_, truth)| *truth != IGNORED);
        Ok(counted.map(move |(index, truth)| {
            let best = &best[index * self.top_k..][..self.top_k];
            (index, truth as usize, if best.contains(&truth) { truth } else { best[0] } as usize)
        }))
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

/// They stay on the target's device.
fn labels(pair: &Pair, ignore_index: Option<i64>) -> Fit<Tensor> {
    let expected = "0 or 1 for each output (for classes, give one output per class; for class \
                    probabilities, set `task` to multiclass)";
    require!(pair.is_elementwise(), "expected a target of the output's shape");
    let target = pair.rows(&pair.target.reshape(&pair.shape)).to_kind(Kind::Double);
    let ignored = target.eq(NO_CLASS).logical_or(&target.eq(ignore_index.unwrap_or(NO_CLASS)));
    let is_set = target.eq(1);
    let wrong = ignored.logical_or(&is_set).logical_or(&target.eq(0)).logical_not();
    pair.forbid(&target, &wrong, move |label| {
        format!("the target holds {label}; expected {expected}")
    })?;
    Ok(is_set.to_kind(Kind::Int64).masked_fill(&ignored, IGNORED))
}
