//! Metric learning: a sample's term sums the triplets or pairs that it anchors, and weighs their
//! number.
//!
//! Masks multiply rather than select, so that a NaN embedding reaches the check of finiteness.

use tch::{Kind, Tensor};

use super::mining::{Relations, Triplets, distances, unit_length};
use super::{Contrastive, Miner, Terms, TripletMargin};
use crate::error::{Fit, require};
use crate::pair::{Pair, whole_numbers};

pub(super) fn triplet_margin(pair: &Pair, options: &TripletMargin) -> Fit<Terms> {
    let Some((embeddings, relations)) = read(pair, options.normalize)? else {
        return Ok(empty(pair));
    };
    let distances = distances(&embeddings, options.p, options.eps);
    let Triplets { anchors, positives, negatives } =
        Triplets::mine(options.miner, &relations, &embeddings, &distances, options.margin)?;

    let from_anchor = distances.index_select(0, &anchors);
    let to_positive = from_anchor.gather(1, &positives.unsqueeze(1), false);
    let to_negative = match options.swap {
        true => from_anchor.minimum(&distances.index_select(0, &positives)),
        false => from_anchor,
    };
    let losses = (to_positive + options.margin - to_negative).clamp_min(0) * &negatives;
    let by_anchor = |terms: &Tensor| {
        let zeros = Tensor::zeros([pair.samples()], (pair.kind, terms.device()));
        zeros.index_add(0, &anchors, &terms.sum_dim_intlist(1, false, pair.kind))
    };
    Ok(Terms { values: by_anchor(&losses), weights: Some(by_anchor(&negatives)) })
}

pub(super) fn contrastive(pair: &Pair, options: &Contrastive) -> Fit<Terms> {
    let Some((embeddings, relations)) = read(pair, options.normalize)? else {
        return Ok(empty(pair));
    };
    let distances = distances(&embeddings, options.p, options.eps);
    let Relations { positive, negative } = match options.miner {
        Miner::All => relations,
        miner => Triplets::mine(miner, &relations, &embeddings, &distances, options.margin)?
            .relations(pair.samples()),
    };
    let shortfall = (-&distances + options.margin).clamp_min(0);
    let losses = distances * &positive + shortfall * &negative;
    let losses = if options.squared { losses.square() } else { losses };
    Ok(Terms {
        values: losses.sum_dim_intlist(1, false, None),
        weights: Some(positive.logical_or(&negative).sum_dim_intlist(1, false, pair.kind)),
    })
}

/// `None` for a batch of no samples, which the miners' reductions can't take.
fn read(pair: &Pair, normalize: bool) -> Fit<Option<(Tensor, Relations)>> {
    require!(
        pair.shape.len() == 2 && pair.has_class_numbers(),
        "expected embeddings of shape [samples, features], and one class label per sample"
    );
    let labels = whole_numbers(pair.target, "class labels")?;
    Ok((!labels.is_empty()).then(|| {
        let labels = pair.beside_output(&Tensor::from_slice(&labels));
        let embeddings =
            if normalize { unit_length(&pair.output) } else { pair.output.shallow_clone() };
        (embeddings, Relations::of(&labels))
    }))
}

fn empty(pair: &Pair) -> Terms {
    let values = pair.output.sum_dim_intlist(1, false, None::<Kind>);
    Terms { weights: Some(values.zeros_like()), values }
}
