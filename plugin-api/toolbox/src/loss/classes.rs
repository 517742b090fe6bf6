//! Cross-entropy and NLL, where a sample weighs what its counted targets do.

use tch::{Kind, Reduction, Tensor};

use super::{CrossEntropy, Nll, Terms};
use crate::error::{Fit, require};
use crate::pair::{IGNORED, Pair};

pub(super) fn cross_entropy(pair: &Pair, options: &CrossEntropy) -> Fit<Terms> {
    let weight = options.weight.as_deref();
    let loss = |rows: &Tensor, target: &Tensor, weight: Option<Tensor>| {
        rows.cross_entropy_loss(target, weight, Reduction::None, IGNORED, options.label_smoothing)
    };
    if !(pair.is_elementwise() && pair.target.is_floating_point()) {
        return by_class_number(pair, weight, options.ignore_index, loss);
    }
    require!(pair.classes() > 1, "expected an output with one logit for each of 2 or more classes");
    require!(options.ignore_index < 0, "`ignore_index` needs a target of class numbers");
    let target = pair.rows(&pair.probability_target()?);
    let values = loss(&pair.rows(&pair.output), &target, class_weights(pair, weight)?);
    // Against probabilities, PyTorch divides by the count even when classes have weights.
    let weights = vec![pair.positions() as f64; pair.samples() as usize];
    Ok(sample_sums(pair, values, &weights))
}

pub(super) fn nll(pair: &Pair, options: &Nll) -> Fit<Terms> {
    by_class_number(
        pair,
        options.weight.as_deref(),
        options.ignore_index,
        |rows, target, weight| rows.g_nll_loss(target, weight, Reduction::None, IGNORED),
    )
}

fn by_class_number(
    pair: &Pair,
    weight: Option<&[f64]>,
    ignore_index: i64,
    loss: impl Fn(&Tensor, &Tensor, Option<Tensor>) -> Tensor,
) -> Fit<Terms> {
    let numbers = pair.class_numbers(Some(ignore_index))?;
    // Making a tensor takes as long as a small batch's loss.
    let is_as_given =
        pair.target.kind() == Kind::Int64 && pair.target.dim() == 1 && !numbers.contains(&IGNORED);
    let made = (!is_as_given).then(|| Tensor::from_slice(&numbers));
    let target = pair.beside_output(made.as_ref().unwrap_or(pair.target));
    let values = loss(&pair.rows(&pair.output), &target, class_weights(pair, weight)?);
    let weigh = |&class: &i64| match class {
        IGNORED => 0.0,
        _ => weight.map_or(1.0, |weight| weight[class as usize]),
    };
    let samples = numbers.chunks(pair.positions() as usize);
    let weights: Vec<f64> = samples.map(|sample| sample.iter().map(weigh).sum()).collect();
    Ok(sample_sums(pair, values, &weights))
}

fn class_weights(pair: &Pair, weight: Option<&[f64]>) -> Fit<Option<Tensor>> {
    let Some(weight) = weight else { return Ok(None) };
    let (given, classes) = (weight.len() as i64, pair.classes());
    require!(given == classes, "`weight` has {given} numbers; expected {classes}, one per class");
    Ok(Some(pair.constant(weight)))
}

fn sample_sums(pair: &Pair, values: Tensor, weights: &[f64]) -> Terms {
    let values = match pair.positions() {
        1 => values,
        positions => values.reshape([pair.samples(), positions]).sum_dim_intlist(1, false, None),
    };
    let weights =
        if pair.awaited.is_empty() { pair.constant(weights) } else { pair.on_host(weights) };
    Terms { values, weights: Some(weights) }
}
