//! Accuracy, precision, recall and F1, from counts of right and wrong decisions.

use super::decisions::{Decisions, Outcomes, reading};
use super::{Average, Classification, weighted_mean};
use crate::deferred::{Rest, then};
use crate::error::Fit;
use crate::pair::Pair;

// A class's four counts, at `2 × truth + prediction`.
const TRUE_NEGATIVE: usize = 0;
const FALSE_POSITIVE: usize = 1;
const FALSE_NEGATIVE: usize = 2;
const TRUE_POSITIVE: usize = 3;
type Counts = [f64; 4];

/// Plain accuracy needs two sums, however large the vocabulary.
pub(super) fn is_pooled(options: &Classification) -> bool {
    matches!(options.average, None | Some(Average::Micro))
}

fn decide(pair: &Pair, options: &Classification) -> Fit<(Decisions, Outcomes)> {
    let decisions = Decisions::read(pair, &reading!(options, options.ignore_index))?;
    let outcomes = decisions.outcomes(pair, options.top_k, options.threshold)?;
    Ok((decisions, outcomes))
}

/// `[right, all]`
pub(super) fn tally_hits(pair: &Pair, options: &Classification) -> Fit<Rest<Vec<f64>>> {
    let (_, outcomes) = decide(pair, options)?;
    then(move || {
        let (mut right, mut all) = (0u64, 0u64);
        for (_, truth, predicted) in outcomes.counted()? {
            right += u64::from(truth == predicted);
            all += 1;
        }
        Ok(vec![right as f64, all as f64])
    })
}

/// The number of multiclass decisions (0 for labels), then each class's counts. Multiclass has no
/// use for true negatives, and leaves them at 0.
pub(super) fn tally(pair: &Pair, options: &Classification) -> Fit<Rest<Vec<f64>>> {
    let (Decisions { width, multiclass, .. }, outcomes) = decide(pair, options)?;
    then(move || {
        let mut sums = vec![0.0; 1 + 4 * width];
        let (decided, counts) = sums.split_at_mut(1);
        for (index, truth, predicted) in outcomes.counted()? {
            if !multiclass {
                counts[4 * (index % width) + 2 * truth + predicted] += 1.0;
                continue;
            }
            decided[0] += 1.0;
            if truth == predicted {
                counts[4 * truth + TRUE_POSITIVE] += 1.0;
            } else {
                counts[4 * truth + FALSE_NEGATIVE] += 1.0;
                counts[4 * predicted + FALSE_POSITIVE] += 1.0;
            }
        }
        Ok(sums)
    })
}

pub(super) fn accuracy(options: &Classification, sums: &[f64]) -> f64 {
    if sums.first().is_some_and(|&multiclass| multiclass > 0.0) {
        return recall(options, sums);
    }
    average(options, sums, |counts| {
        (
            counts[TRUE_POSITIVE] + counts[TRUE_NEGATIVE],
            counts[FALSE_POSITIVE] + counts[FALSE_NEGATIVE],
        )
    })
}

pub(super) fn precision(options: &Classification, sums: &[f64]) -> f64 {
    average(options, sums, |counts| (counts[TRUE_POSITIVE], counts[FALSE_POSITIVE]))
}

pub(super) fn recall(options: &Classification, sums: &[f64]) -> f64 {
    average(options, sums, |counts| (counts[TRUE_POSITIVE], counts[FALSE_NEGATIVE]))
}

pub(super) fn f1(options: &Classification, sums: &[f64]) -> f64 {
    average(options, sums, |counts| {
        (2.0 * counts[TRUE_POSITIVE], counts[FALSE_POSITIVE] + counts[FALSE_NEGATIVE])
    })
}

/// `split` gives what counts for a class and what against it; its score is the first's share.
fn average(options: &Classification, sums: &[f64], split: fn(&Counts) -> (f64, f64)) -> f64 {
    let (classes, _) = sums.get(1..).unwrap_or_default().as_chunks::<4>();
    // A multiclass class that is neither a target nor predicted has no counts, and is left out.
    let seen = || classes.iter().filter(|counts| counts.iter().any(|&count| count > 0.0));
    let share = |counts: &Counts| match split(counts) {
        (0.0, 0.0) => options.zero_division,
        (good, bad) => good / (good + bad),
    };
    let support = |counts: &Counts| counts[TRUE_POSITIVE] + counts[FALSE_NEGATIVE];
    match options.average {
        Some(Average::Micro) => {
            let pooled = seen().copied().reduce(|a, b| std::array::from_fn(|at| a[at] + b[at]));
            pooled.as_ref().map_or(f64::NAN, share)
        }
        Some(Average::Weighted) if seen().any(|counts| support(counts) > 0.0) => {
            weighted_mean(seen().map(|counts| (share(counts), support(counts))))
        }
        _ => weighted_mean(seen().map(|counts| (share(counts), 1.0))),
    }
}
