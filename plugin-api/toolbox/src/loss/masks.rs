//! Dice and focal loss, as MONAI defines them.

use tch::Tensor;

use super::{Dice, Focal, Numbers, Terms, sample_means};
use crate::error::{Fit, require};
use crate::pair::{IGNORED, Pair};

pub(super) fn dice(pair: &Pair, options: &Dice) -> Fit<Terms> {
    let output = by_class(pair, &pair.output);
    let predicted = if options.softmax {
        require!(pair.classes() > 1, "`softmax` needs 2 or more classes; use `sigmoid`");
        output.softmax(1, None)
    } else if options.sigmoid {
        output.sigmoid()
    } else {
        pair.require_probabilities(&output, "outputs (for logits, set `sigmoid` or `softmax`)")?;
        output
    };
    let Masks { truth, counted } = masks(pair, options.to_onehot_y)?;
    let predicted = counted.iter().fold(predicted, |predicted, counted| predicted * counted);
    let predicted = scored(pair, predicted, options.include_background);
    let truth = scored(pair, truth, options.include_background);

    let over: &[i64] = if options.batch { &[0, 2] } else { &[2] };
    let sum = |tensor: &Tensor| tensor.sum_dim_intlist(over, true, None);
    let size = |mask: &Tensor| if options.squared_pred { sum(&mask.square()) } else { sum(mask) };
    let shared = sum(&(&predicted * &truth));
    let mut total = size(&predicted) + size(&truth);
    if options.jaccard {
        total = (total - &shared) * 2.0;
    }
    let values = 1.0 - (shared * 2.0 + options.smooth_nr) / (total + options.smooth_dr);
    let values = weighted(pair, values, "weight", &options.weight)?;
    // With `batch` there is one value, which every sample gets.
    Ok(sample_means(&values.expand([pair.samples(), -1, -1], false)))
}

pub(super) fn focal(pair: &Pair, options: &Focal) -> Fit<Terms> {
    // MONAI drops the background before the softmax here, though after it for Dice.
    let logits = scored(pair, by_class(pair, &pair.output), options.include_background);
    let Masks { truth, counted } = masks(pair, options.to_onehot_y)?;
    let truth = scored(pair, truth, options.include_background);
    let values = if options.use_softmax {
        softmax_focal(pair, &logits, &truth, options)?
    } else {
        sigmoid_focal(pair, &logits, &truth, options)?
    };
    // So that a sample's mean is over the positions that count.
    let share =
        |counted: &Tensor| counted.mean_dim(2, true, None).clamp_min(f64::from(f32::MIN_POSITIVE));
    let values = counted.iter().fold(values, |values, counted| values * (counted / share(counted)));
    Ok(sample_means(&weighted(pair, values, "weight", &options.weight)?))
}

fn softmax_focal(pair: &Pair, logits: &Tensor, truth: &Tensor, options: &Focal) -> Fit<Tensor> {
    let classes = logits.size()[1] as usize;
    require!(classes > 1, "`use_softmax` needs 2 or more scored classes");
    let log_p = logits.log_softmax(1, None);
    // At exactly 0, a power below 1 has an infinite gradient.
    let doubt = (-log_p.expm1()).clamp_min(f64::from(f32::MIN_POSITIVE));
    let values = -doubt.pow_tensor_scalar(options.gamma) * log_p * truth;
    let Some(Numbers::One(alpha)) = options.alpha else {
        return weighted(pair, values, "alpha", &options.alpha);
    };
    let mut alphas = vec![alpha; classes];
    alphas[0] = 1.0 - alpha;
    weighted(pair, values, "alpha", &Some(Numbers::Each(alphas)))
}

fn sigmoid_focal(pair: &Pair, logits: &Tensor, truth: &Tensor, options: &Focal) -> Fit<Tensor> {
    let entropy = logits - logits * truth - logits.log_sigmoid();
    let log_doubt = (logits * (1.0 - truth * 2.0) as Tensor).log_sigmoid();
    let values = (log_doubt * options.gamma).exp() * entropy;
    Ok(match options.alpha {
        None => values,
        Some(Numbers::One(alpha)) => values * (truth * (2.0 * alpha - 1.0) + (1.0 - alpha)),
        Some(_) => weighted(pair, values.shallow_clone(), "alpha", &options.alpha)?
            .where_self(&truth.eq(1), &values),
    })
}

/// A tensor of the output's shape as `[samples, classes, positions]`.
fn by_class(pair: &Pair, tensor: &Tensor) -> Tensor {
    tensor.movedim(pair.axis as i64, 1).reshape([pair.samples(), pair.classes(), pair.positions()])
}

struct Masks {
    /// One for each class: `[samples, classes, positions]`.
    truth: Tensor,
    /// `[samples, 1, positions]`, with 0 where the target is ignored, if it is anywhere.
    counted: Option<Tensor>,
}

fn masks(pair: &Pair, to_onehot_y: Option<bool>) -> Fit<Masks> {
    if !to_onehot_y.unwrap_or(!pair.is_elementwise()) {
        return Ok(Masks { truth: by_class(pair, &pair.probability_target()?), counted: None });
    }
    require!(pair.classes() > 1, "expected a target of the output's shape, and no `to_onehot_y`");
    let device = pair.output.device();
    let numbers = pair.class_numbers(None)?;
    let has_ignored = numbers.contains(&IGNORED);
    let numbers = pair.beside_output(&Tensor::from_slice(&numbers));
    let numbers = numbers.reshape([pair.samples(), 1, pair.positions()]);
    let classes = Tensor::arange(pair.classes(), (tch::Kind::Int64, device)).unsqueeze(1);
    Ok(Masks {
        truth: numbers.eq_tensor(&classes).to_kind(pair.kind),
        counted: has_ignored.then(|| numbers.ne(IGNORED).to_kind(pair.kind)),
    })
}

/// A single channel is the foreground, and so is always scored.
fn scored(pair: &Pair, masks: Tensor, include_background: bool) -> Tensor {
    match pair.classes() {
        classes if classes > 1 && !include_background => masks.narrow(1, 1, classes - 1),
        _ => masks,
    }
}

fn weighted(pair: &Pair, values: Tensor, key: &str, weight: &Option<Numbers>) -> Fit<Tensor> {
    let Some(weight) = weight else { return Ok(values) };
    let weight = pair.per_class(key, weight, values.size()[1])?;
    Ok(values * weight.unsqueeze(1))
}
