//! Losses that compare each value of the output with one of the target.

use tch::Reduction::None as Unreduced;
use tch::Tensor;

use super::{Bce, BceWithLogits, Huber, KlDiv, Numbers, Reduction, SmoothL1, Terms, sample_means};
use crate::autocast;
use crate::error::Fit;
use crate::pair::Pair;

pub(super) fn mse(pair: &Pair) -> Fit<Terms> {
    Ok(sample_means(&pair.output.mse_loss(&pair.elementwise_target()?, Unreduced)))
}

pub(super) fn l1(pair: &Pair) -> Fit<Terms> {
    Ok(sample_means(&pair.output.l1_loss(&pair.elementwise_target()?, Unreduced)))
}

pub(super) fn smooth_l1(pair: &Pair, options: &SmoothL1) -> Fit<Terms> {
    // The kernel's gradient divides by beta.
    if options.beta == 0.0 {
        return l1(pair);
    }
    let target = pair.elementwise_target()?;
    Ok(sample_means(&pair.output.smooth_l1_loss(&target, Unreduced, options.beta)))
}

pub(super) fn huber(pair: &Pair, options: &Huber) -> Fit<Terms> {
    let target = pair.elementwise_target()?;
    Ok(sample_means(&pair.output.huber_loss(&target, Unreduced, options.delta)))
}

pub(super) fn kl_div(pair: &Pair, options: &KlDiv) -> Fit<Terms> {
    let values = pair.output.kl_div(&pair.elementwise_target()?, Unreduced, options.log_target);
    Ok(match options.reduction {
        Reduction::Batchmean => values.flatten(1, -1).sum_dim_intlist(1, false, None).into(),
        _ => sample_means(&values),
    })
}

pub(super) fn bce(pair: &Pair, options: &Bce) -> Fit<Terms> {
    let target = pair.probability_target()?;
    pair.require_probabilities(&pair.output, "outputs (for logits, use `bce_with_logits`)")?;
    let weight = along_classes(pair, "weight", &options.weight)?;
    // The kernel fails on NaN, which should instead reach the check of finiteness, and on values
    // whose own check may be deferred.
    let [known_output, known_target] = [&pair.output, &target]
        .map(|it| it.masked_fill(&it.ge(0).logical_and(&it.le(1)).logical_not(), 0.5));
    let unknown = (&pair.output + &target) * 0.0;
    // CUDA's autocast refuses this kernel, whatever the inputs' type.
    let values = autocast::without(|| {
        known_output.f_binary_cross_entropy(&known_target, weight.as_ref(), Unreduced)
    })?;
    Ok(sample_means(&(values + unknown)))
}

pub(super) fn bce_with_logits(pair: &Pair, options: &BceWithLogits) -> Fit<Terms> {
    let target = pair.probability_target()?;
    let weight = along_classes(pair, "weight", &options.weight)?;
    let positive = along_classes(pair, "pos_weight", &options.pos_weight)?;
    let values = pair.output.binary_cross_entropy_with_logits(&target, weight, positive, Unreduced);
    Ok(sample_means(&values))
}

/// Shaped to broadcast against the output.
fn along_classes(pair: &Pair, key: &str, numbers: &Option<Numbers>) -> Fit<Option<Tensor>> {
    let Some(numbers) = numbers else { return Ok(None) };
    let mut shape = vec![1; pair.shape.len()];
    shape[pair.axis] = -1;
    Ok(Some(pair.per_class(key, numbers, pair.classes())?.reshape(shape)))
}
