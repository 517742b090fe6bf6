//! Dice, IoU and Hausdorff distance: a value for each sample and class, averaged as in MONAI.

use super::decisions::{Decisions, Reading, reading};
use super::surface::Grid;
use super::{Hausdorff, MaskReduction, OnEmpty, Overlap, Score};
use crate::error::{Fit, require};
use crate::pair::{IGNORED, Pair};

/// Of the number of voxels in both masks, and of the two masks' sizes added.
pub(super) type Formula = fn(f64, f64) -> f64;
pub(super) const DICE: Formula = |shared, total| 2.0 * shared / total;
pub(super) const IOU: Formula = |shared, total| shared / (total - shared);

pub(super) fn tally_overlap(pair: &Pair, options: &Overlap, formula: Formula) -> Fit<Vec<f64>> {
    let masks = Masks::read(pair, &reading!(options, None), options.threshold)?;
    Ok(masks.tally(options.include_background, options.reduction, |predicted, truth| {
        let size = |mask: &[bool]| mask.iter().filter(|&&inside| inside).count();
        let shared = predicted.iter().zip(truth).filter(|&(&a, &b)| a && b).count();
        match (size(predicted), size(truth)) {
            (_, 0) if options.ignore_empty => None,
            (0, 0) => Some(1.0),
            (predicted, truth) => Some(formula(shared as f64, (predicted + truth) as f64)),
        }
    }))
}

pub(super) fn tally_hausdorff(pair: &Pair, options: &Hausdorff) -> Fit<Vec<f64>> {
    let sizes: Vec<usize> = pair.extent().map(|size| size as usize).collect();
    let (axes, spacing) = (sizes.len(), options.spacing.as_slice());
    require!(
        (2..=3).contains(&axes),
        "expected an output with dimensions for samples, for classes, and 2 or 3 for space"
    );
    require!(
        spacing.len() == 1 || spacing.len() == axes,
        "`spacing` has {} numbers; expected {axes}, one per axis",
        spacing.len()
    );
    let grid = Grid { sizes, spacing: spacing.iter().copied().cycle().take(axes).collect() };
    let masks = Masks::read(pair, &reading!(options, None), options.threshold)?;
    Ok(masks.tally(options.include_background, options.reduction, |predicted, truth| {
        let (predicted, truth) = (grid.surface(predicted), grid.surface(truth));
        let reach = |from: &[usize], to: &[usize]| {
            percentile(grid.distances(from, to), options.percentile.unwrap_or(100.0))
        };
        match (predicted.is_empty(), truth.is_empty(), options.on_empty) {
            (false, false, _) if options.directed => Some(reach(&predicted, &truth)),
            (false, false, _) => Some(reach(&predicted, &truth).max(reach(&truth, &predicted))),
            (true, true, _) | (_, _, OnEmpty::Skip) => None,
            (_, _, OnEmpty::Diagonal) => Some(grid.diagonal()),
            _ => Some(f64::INFINITY),
        }
    }))
}

pub(super) fn score(reduction: MaskReduction, sums: &[f64]) -> Score {
    let mean =
        |&[sum, finite, infinite]: &Mean| if infinite > 0.0 { f64::INFINITY } else { sum / finite };
    let mut means = sums.as_chunks().0.iter().map(mean);
    match reduction {
        MaskReduction::MeanBatch => Score::Matrix(vec![means.collect()]),
        _ => Score::Number(means.next().unwrap_or(f64::NAN)),
    }
}

/// The sum and the count of finite values, and the count of infinite ones. Sums stay finite, so
/// that a checkpoint can hold them.
type Mean = [f64; 3];

fn add([sum, finite, infinite]: &mut Mean, value: f64) {
    if value.is_finite() {
        *sum += value;
        *finite += 1.0;
    } else {
        *infinite += 1.0;
    }
}

/// With linear interpolation. There is at least one value.
fn percentile(mut values: Vec<f64>, percent: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let rank = percent / 100.0 * (values.len() - 1) as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

struct Masks {
    decisions: Decisions,
    predicted: Vec<i64>,
}

impl Masks {
    fn read(pair: &Pair, reading: &Reading, threshold: f64) -> Fit<Self> {
        require!(
            pair.shape.len() > 2,
            "expected an output with dimensions for classes and for space"
        );
        // One-hot targets are as common as overlapping ones, and the two score logits differently.
        require!(
            reading.task.is_some() || pair.classes() == 1 || !pair.is_elementwise(),
            "expected a target of class numbers, or else a `task`: multiclass for one-hot masks, \
             multilabel for masks that may overlap"
        );
        let decisions = Decisions::read(pair, reading)?;
        require!(
            decisions.positions as i64 == pair.positions(),
            "expected one or two channels along `class_dim`, as `task` is binary"
        );
        let mut predicted = decisions.predicted(1, threshold)?;
        // What is ignored is in neither mask.
        let ignored = predicted.iter_mut().zip(&decisions.truth).filter(|pair| *pair.1 == IGNORED);
        ignored.for_each(|(predicted, _)| *predicted = IGNORED);
        Ok(Self { decisions, predicted })
    }

    /// One [`Mean`], or one for each scored class. `measure` gets the predicted and the true mask.
    fn tally(
        &self,
        include_background: bool,
        reduction: MaskReduction,
        measure: impl Fn(&[bool], &[bool]) -> Option<f64>,
    ) -> Vec<f64> {
        let Decisions { width, positions, multiclass, ref truth, .. } = self.decisions;
        let mask = |sample: &[i64], class: usize| -> Vec<bool> {
            match multiclass {
                true => sample.iter().map(|&number| number as usize == class).collect(),
                false => sample[class..].iter().step_by(width).map(|&label| label == 1).collect(),
            }
        };
        // A single channel is the foreground, and so is always scored.
        let classes = usize::from(!include_background && width > 1)..width;
        let (mut overall, mut by_class) = (Mean::default(), vec![Mean::default(); classes.len()]);
        let length = positions * if multiclass { 1 } else { width };
        for (predicted, truth) in self.predicted.chunks(length).zip(truth.chunks(length)) {
            let (mut sum, mut count) = (0.0, 0.0);
            for (class, mean) in classes.clone().zip(&mut by_class) {
                if let Some(value) = measure(&mask(predicted, class), &mask(truth, class)) {
                    add(mean, value);
                    (sum, count) = (sum + value, count + 1.0);
                }
            }
            if count > 0.0 {
                add(&mut overall, sum / count);
            }
        }
        if reduction == MaskReduction::MeanBatch { by_class.concat() } else { overall.to_vec() }
    }
}
