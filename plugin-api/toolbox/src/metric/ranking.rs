//! AUROC and average precision, which need every score of the split.
//!
//! A sample's row is the number of scores per position and the number of targets per position;
//! then, for each position, those scores and targets. A negative or NaN target is left out.

use tch::{Kind, Tensor};

use super::decisions::{Decisions, reading};
use super::{Average, Ranking, weighted_mean};
use crate::deferred::{Rest, then};
use crate::error::Fit;
use crate::pair::{Pair, to_vec};

pub(super) fn tally(pair: &Pair, options: &Ranking) -> Fit<Rest<Tensor>> {
    let Decisions { scores, truth, width, positions, multiclass, from_logits } =
        Decisions::read(pair, &reading!(options, options.ignore_index))?;
    let (scores, truth) = (pair.download(&scores), pair.download(&truth));
    let (samples, width) = (pair.samples(), width as i64);
    then(move || {
        // In f64, and as logarithms, so that confident scores don't round into ties.
        let mut scores = scores.detach().to_kind(Kind::Double);
        if multiclass && from_logits {
            scores = scores.log_softmax(1, None);
        }
        let targets = if multiclass { 1 } else { width };
        let body = Tensor::cat(&[scores, truth.to_kind(Kind::Double).reshape([-1, targets])], 1);
        let length = positions as i64 * (width + targets);
        let head = Tensor::from_slice(&[width as f64, targets as f64]).expand([samples, 2], false);
        Ok(Tensor::cat(&[head, body.reshape([samples, length])], 1))
    })
}

/// A score, and whether it should have been high.
type Scored = (f64, bool);

/// How many positives and negatives share a score.
#[derive(Clone, Copy, Default)]
pub(super) struct Tie {
    positives: f64,
    negatives: f64,
}

/// `area` gets the ties from the highest score down, and their total.
pub(super) fn score(options: &Ranking, rows: &Tensor, area: fn(&[Tie], Tie) -> f64) -> f64 {
    let Some(mut classes) = by_class(rows) else { return f64::NAN };
    if classes.iter().flatten().any(|(score, _)| score.is_nan()) {
        return f64::NAN;
    }
    if options.average == Average::Micro {
        classes = vec![classes.concat()];
    }
    let areas = classes.into_iter().map(|mut scored| {
        scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let ties: Vec<Tie> = scored.chunk_by(|a, b| a.0 == b.0).map(count).collect();
        let total = count(&scored);
        (
            area(&ties, total),
            if options.average == Average::Weighted { total.positives } else { 1.0 },
        )
    });
    weighted_mean(areas.filter(|(area, _)| !area.is_nan()))
}

/// The chance that a positive scores above a negative, a tie counting half.
pub(super) fn auroc(ties: &[Tie], total: Tie) -> f64 {
    let (mut above, mut pairs) = (0.0, 0.0);
    for tie in ties {
        pairs += tie.negatives * (above + tie.positives / 2.0);
        above += tie.positives;
    }
    pairs / (total.positives * total.negatives)
}

/// The mean, over positives, of the precision at their score.
pub(super) fn average_precision(ties: &[Tie], total: Tie) -> f64 {
    let (mut found, mut seen, mut sum) = (0.0, 0.0, 0.0);
    for tie in ties {
        found += tie.positives;
        seen += tie.positives + tie.negatives;
        sum += tie.positives * found / seen;
    }
    sum / total.positives
}

fn count(scored: &[Scored]) -> Tie {
    let positives = scored.iter().filter(|(_, positive)| *positive).count();
    Tie { positives: positives as f64, negatives: (scored.len() - positives) as f64 }
}

/// Each class against the rest. `None` if there are no rows, or they aren't ours.
fn by_class(rows: &Tensor) -> Option<Vec<Vec<Scored>>> {
    let length = rows.size2().ok()?.1 as usize;
    let values: Vec<f64> = to_vec(rows).ok()?;
    let (width, targets) = (*values.first()? as usize, *values.get(1)? as usize);
    if width == 0 || width >= length || (targets != 1 && targets != width) {
        return None;
    }
    let mut classes = vec![Vec::new(); width];
    for position in values.chunks(length).flat_map(|row| row[2..].chunks_exact(width + targets)) {
        let (scores, truth) = position.split_at(width);
        for (class, &score) in scores.iter().enumerate() {
            let (truth, positive) =
                if targets == width { (truth[class], 1) } else { (truth[0], class) };
            if truth >= 0.0 {
                classes[class].push((score, truth as usize == positive));
            }
        }
    }
    Some(classes)
}
