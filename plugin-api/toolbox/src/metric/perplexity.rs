//! Perplexity: the exponential of the mean cross-entropy over all counted tokens.

use tch::{Kind, Reduction, Tensor};

use super::Perplexity;
use crate::deferred::{Rest, then};
use crate::error::Fit;
use crate::pair::{IGNORED, Pair};

/// `[cross-entropy, tokens]`
pub(super) fn tally(pair: &Pair, options: &Perplexity) -> Fit<Rest<Vec<f64>>> {
    let numbers = pair.class_numbers(Some(options.ignore_index))?;
    let rows = pair.rows(&pair.output);
    let log_p = if options.from_logits {
        rows.log_softmax(1, None)
    } else {
        pair.require_probabilities(&rows, "outputs (`from_logits` is false)")?;
        rows.log()
    };
    let target = pair.beside_output(&Tensor::from_slice(&numbers));
    let entropies = log_p.g_nll_loss(&target, None::<Tensor>, Reduction::None, IGNORED);
    let tokens = numbers.iter().filter(|&&number| number != IGNORED).count();
    let sum = pair.download(&entropies.sum(Kind::Double));
    then(move || Ok(vec![sum.double_value(&[]), tokens as f64]))
}
