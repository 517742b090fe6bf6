//! Dice, IoU and Hausdorff distance: a value for each sample and class, averaged as in MONAI.

use tch::{Kind, Tensor};

use super::decisions::{Decisions, Reading, reading};
use super::surface::Grid;
use super::{Hausdorff, MaskReduction, OnEmpty, Overlap, Score};
use crate::deferred::{Rest, then};
use crate::error::{Fit, require};
use crate::pair::{IGNORED, Pair, to_vec};

/// Of the number of voxels in both masks, and of the two masks' sizes added.
pub(super) type Formula = fn(f64, f64) -> f64;
pub(super) const DICE: Formula = |shared, total| 2.0 * shared / total;
pub(super) const IOU: Formula = |shared, total| shared / (total - shared);

pub(super) fn tally_overlap(
    pair: &Pair,
    options: &Overlap,
    formula: Formula,
) -> Fit<Rest<Vec<f64>>> {
    let [predicted, truth] = masks(pair, &reading!(options, None), options.threshold)?;
    let sizes = [predicted.logical_and(&truth), predicted, truth];
    let sizes = sizes.map(|masks| masks.sum_dim_intlist(2, false, Kind::Int));
    let (sizes, options) = (pair.download(&Tensor::stack(&sizes, 2)), options.clone());
    then(move || {
        let counts: Vec<f64> = to_vec(&sizes)?;
        let measure = |mask: usize| match counts.as_chunks().0[mask] {
            [_, _, 0.0] if options.ignore_empty => None,
            [_, 0.0, 0.0] => Some(1.0),
            [shared, predicted, truth] => Some(formula(shared, predicted + truth)),
        };
        Ok(means(&sizes.size(), options.include_background, options.reduction, measure))
    })
}

pub(super) fn tally_hausdorff(pair: &Pair, options: &Hausdorff) -> Fit<Rest<Vec<f64>>> {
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
    let masks = masks(pair, &reading!(options, None), options.threshold)?;
    let ([predicted, truth], options) = (masks.map(|each| pair.download(&each)), options.clone());
    then(move || {
        let (shape, [predicted, truth]) = (truth.size(), [to_vec(&predicted)?, to_vec(&truth)?]);
        let voxels = shape[2] as usize;
        let measure = |mask: usize| {
            let surface = |all: &[bool]| grid.surface(&all[mask * voxels..][..voxels]);
            hausdorff(&grid, &surface(&predicted), &surface(&truth), &options)
        };
        Ok(means(&shape, options.include_background, options.reduction, measure))
    })
}

/// Between two surfaces.
fn hausdorff(
    grid: &Grid,
    predicted: &[usize],
    truth: &[usize],
    options: &Hausdorff,
) -> Option<f64> {
    let reach = |from: &[usize], to: &[usize]| {
        percentile(grid.distances(from, to), options.percentile.unwrap_or(100.0))
    };
    match (predicted.is_empty(), truth.is_empty(), options.on_empty) {
        (false, false, _) if options.directed => Some(reach(predicted, truth)),
        (false, false, _) => Some(reach(predicted, truth).max(reach(truth, predicted))),
        (true, true, _) | (_, _, OnEmpty::Skip) => None,
        (_, _, OnEmpty::Diagonal) => Some(grid.diagonal()),
        _ => Some(f64::INFINITY),
    }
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

/// The predicted and the true ones, as `[samples, classes, positions]` beside the output.
fn masks(pair: &Pair, reading: &Reading, threshold: f64) -> Fit<[Tensor; 2]> {
    require!(pair.shape.len() > 2, "expected an output with dimensions for classes and for space");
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
    let (width, device) = (decisions.width as i64, pair.output.device());
    let (channels, members) = match decisions.multiclass {
        true => (1, Tensor::arange(width, (Kind::Int64, device)).unsqueeze(1)),
        false => (width, Tensor::from(1i64)),
    };
    let [predicted, truth] =
        [decisions.predicted(1, threshold)?, pair.beside_output(&decisions.truth)]
            .map(|each| each.reshape([pair.samples(), pair.positions(), channels]).transpose(1, 2));
    // What is ignored is in neither mask.
    Ok([predicted.eq_tensor(&members).logical_and(&truth.ne(IGNORED)), truth.eq_tensor(&members)])
}

/// One [`Mean`], or one for each scored class. `shape` starts with the samples and the classes, and
/// `measure` gets a mask's number among all of those.
fn means(
    shape: &[i64],
    include_background: bool,
    reduction: MaskReduction,
    measure: impl Fn(usize) -> Option<f64>,
) -> Vec<f64> {
    let (samples, width) = (shape[0] as usize, shape[1] as usize);
    // A single channel is the foreground, and so is always scored.
    let classes = usize::from(!include_background && width > 1)..width;
    let (mut overall, mut by_class) = (Mean::default(), vec![Mean::default(); classes.len()]);
    for sample in 0..samples {
        let (mut sum, mut count) = (0.0, 0.0);
        for (class, mean) in classes.clone().zip(&mut by_class) {
            if let Some(value) = measure(sample * width + class) {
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
