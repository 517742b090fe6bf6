//! Metrics in two halves: tallies that add up over batches and ranks, and a score from their total.

mod confusion;
mod counts;
mod decisions;
mod perplexity;
mod ranking;
mod regression;
mod segmentation;
mod surface;

pub use orchestrator_vocabulary::metric::*;
use tch::{Device, Tensor};

use crate::ShapeError;
use crate::deferred::{Deferred, Rest, then};
use crate::error::{Fit, Misfit};
use crate::pair::Pair;

/// What some samples add to a metric.
#[derive(Debug)]
#[non_exhaustive]
pub enum Tally {
    /// These add elementwise. Their number depends only on the options and the number of classes.
    Sums(Vec<f64>),
    /// `[n, k]` of `f64` on the CPU, one row per sample. Samples with more tokens or voxels have
    /// longer rows; to join those, pad the shorter ones at the end with NaN.
    Rows(Tensor),
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Score {
    /// NaN where the metric is undefined.
    Number(f64),
    Matrix(Vec<Vec<f64>>),
}

/// One batch's share. `class_dim` is the output's dimension of classes; a negative one counts
/// from the end.
pub fn tally(
    kind: &MetricKind,
    output: &Tensor,
    target: &Tensor,
    class_dim: i64,
) -> Result<Tally, ShapeError> {
    start(kind, output, target, class_dim, &[])?.finish()
}

/// As [`tally`], without waiting for a GPU among `awaited`.
#[doc(hidden)]
pub fn start(
    kind: &MetricKind,
    output: &Tensor,
    target: &Tensor,
    class_dim: i64,
    awaited: &[Device],
) -> Result<Deferred<Tally>, ShapeError> {
    let _no_grad = tch::no_grad_guard();
    Pair::new(output, target, class_dim, awaited)
        .and_then(|pair| tally_pair(kind, &pair).map(|rest| pair.defer(rest)))
        .map_err(|misfit| ShapeError::between(output, target, misfit))
}

fn tally_pair(kind: &MetricKind, pair: &Pair) -> Fit<Rest<Tally>> {
    use MetricKind::*;
    kind.validate()?;
    let sums = match kind {
        Accuracy(options) if counts::is_pooled(options) => counts::tally_hits(pair, options),
        Accuracy(options) | Precision(options) | Recall(options) | F1(options) => {
            counts::tally(pair, options)
        }
        ConfusionMatrix(options) => confusion::tally(pair, options),
        Auroc(options) | AveragePrecision(options) => {
            let rows = ranking::tally(pair, options)?;
            return then(|| rows().map(Tally::Rows));
        }
        Mae(_) => regression::tally(pair, Tensor::abs),
        Mse(_) | Rmse(_) => regression::tally(pair, Tensor::square),
        R2(_) => regression::tally_r2(pair),
        Perplexity(options) => perplexity::tally(pair, options),
        Dice(options) => segmentation::tally_overlap(pair, options, segmentation::DICE),
        Iou(options) => segmentation::tally_overlap(pair, options, segmentation::IOU),
        Hausdorff(options) => segmentation::tally_hausdorff(pair, options),
        _ => Err(Misfit(format!("this toolbox can't compute {kind:?}"))),
    }?;
    then(|| sums().map(Tally::Sums))
}

/// The metric over all that was tallied: NaN if that is nothing, or not a tally of this metric.
pub fn score(kind: &MetricKind, tally: &Tally) -> Score {
    use MetricKind::*;
    Score::Number(match (kind, tally) {
        (Accuracy(options), Tally::Sums(sums)) if counts::is_pooled(options) => ratio(sums),
        (Accuracy(options), Tally::Sums(sums)) => counts::accuracy(options, sums),
        (Precision(options), Tally::Sums(sums)) => counts::precision(options, sums),
        (Recall(options), Tally::Sums(sums)) => counts::recall(options, sums),
        (F1(options), Tally::Sums(sums)) => counts::f1(options, sums),
        (ConfusionMatrix(options), Tally::Sums(sums)) => {
            return Score::Matrix(confusion::score(options, sums));
        }
        (Auroc(options), Tally::Rows(rows)) => ranking::score(options, rows, ranking::auroc),
        (AveragePrecision(options), Tally::Rows(rows)) => {
            ranking::score(options, rows, ranking::average_precision)
        }
        (Mse(options), Tally::Sums(sums)) if options.squared => ratio(sums),
        (Mse(_) | Rmse(_), Tally::Sums(sums)) => ratio(sums).sqrt(),
        (Mae(_), Tally::Sums(sums)) => ratio(sums),
        (R2(options), Tally::Sums(sums)) => regression::r2(options, sums),
        (Perplexity(_), Tally::Sums(sums)) => ratio(sums).exp(),
        (Dice(options) | Iou(options), Tally::Sums(sums)) => {
            return segmentation::score(options.reduction, sums);
        }
        (Hausdorff(options), Tally::Sums(sums)) => {
            return segmentation::score(options.reduction, sums);
        }
        _ => f64::NAN,
    })
}

/// The metric of these samples alone.
pub fn compute(
    kind: &MetricKind,
    output: &Tensor,
    target: &Tensor,
    class_dim: i64,
) -> Result<Score, ShapeError> {
    Ok(score(kind, &tally(kind, output, target, class_dim)?))
}

/// Of `[sum, count]`.
fn ratio(sums: &[f64]) -> f64 {
    if let [sum, count] = sums { sum / count } else { f64::NAN }
}

/// Of pairs of a value and its weight.
fn weighted_mean(terms: impl Iterator<Item = (f64, f64)>) -> f64 {
    let counted = terms.filter(|&(_, weight)| weight > 0.0);
    ratio(
        &counted
            .fold([0.0; 2], |[sum, total], (value, weight)| [sum + value * weight, total + weight]),
    )
}
