//! Errors in the target's units, summed in `f64`.

use tch::{Kind, Tensor};

use super::{Multioutput, R2, weighted_mean};
use crate::deferred::{Rest, then};
use crate::error::Fit;
use crate::pair::{Pair, to_vec};

/// `[sum, count]` of a function of the errors.
pub(super) fn tally(pair: &Pair, measure: fn(&Tensor) -> Tensor) -> Fit<Rest<Vec<f64>>> {
    let errors = pair.elementwise_target_as(Kind::Double)? - &pair.output;
    let (sum, count) = (pair.download(&measure(&errors).sum(None)), errors.numel());
    then(move || Ok(vec![sum.double_value(&[]), count as f64]))
}

/// For each output: the count, and the sums of the targets, their squares and the squared errors.
pub(super) fn tally_r2(pair: &Pair) -> Fit<Rest<Vec<f64>>> {
    let target = pair.rows(&pair.elementwise_target_as(Kind::Double)?);
    let errors = &target - pair.rows(&pair.output);
    let terms = [target.ones_like(), target.shallow_clone(), target.square(), errors.square()];
    let sums = terms.map(|term| term.sum_dim_intlist(0, false, None));
    let sums = pair.download(&Tensor::stack(&sums, 1));
    then(move || to_vec(&sums))
}

pub(super) fn r2(options: &R2, sums: &[f64]) -> f64 {
    // A spread this far below the squares is rounding: the target is constant.
    const ROUNDING: f64 = 1e-12;

    if sums.iter().any(|sum| !sum.is_finite()) {
        return f64::NAN;
    }
    let outputs = sums.as_chunks::<4>().0.iter().map(|&[count, sum, squares, errors]| {
        let spread = squares - sum * sum / count;
        let weight = match options.multioutput {
            _ if spread.is_nan() || spread <= ROUNDING * squares => 0.0,
            Multioutput::VarianceWeighted => spread,
            _ => 1.0,
        };
        (1.0 - errors / spread, weight)
    });
    weighted_mean(outputs)
}
