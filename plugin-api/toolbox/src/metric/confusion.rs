//! The confusion matrix: a row for each true class, a column for each predicted one.

use super::decisions::{Decisions, reading};
use super::{ConfusionMatrix, Normalize};
use crate::deferred::{Rest, then};
use crate::error::{Fit, require};
use crate::pair::Pair;

/// The whole matrix travels with every training step.
const MOST_CLASSES: usize = 2048;

/// The number of multiclass decisions, then the matrix; or 0, then a 2 × 2 matrix for each label.
pub(super) fn tally(pair: &Pair, options: &ConfusionMatrix) -> Fit<Rest<Vec<f64>>> {
    let decisions = Decisions::read(pair, &reading!(options, options.ignore_index))?;
    let Decisions { width, multiclass, .. } = decisions;
    require!(!multiclass || width <= MOST_CLASSES, "expected at most {MOST_CLASSES} classes");
    let outcomes = decisions.outcomes(pair, 1, options.threshold)?;
    then(move || {
        let mut sums = vec![0.0; 1 + width * if multiclass { width } else { 4 }];
        for (index, truth, predicted) in outcomes.counted()? {
            if multiclass {
                sums[0] += 1.0;
                sums[1 + truth * width + predicted] += 1.0;
            } else {
                sums[1 + 4 * (index % width) + 2 * truth + predicted] += 1.0;
            }
        }
        Ok(sums)
    })
}

pub(super) fn score(options: &ConfusionMatrix, sums: &[f64]) -> Vec<Vec<f64>> {
    let Some((&multiclass, cells)) = sums.split_first() else { return Vec::new() };
    if cells.iter().all(|&count| count == 0.0) {
        return Vec::new();
    }
    if multiclass > 0.0 || cells.len() == 4 {
        return square(cells, options.normalize);
    }
    cells.chunks(4).map(|label| square(label, options.normalize).concat()).collect()
}

fn square(cells: &[f64], normalize: Normalize) -> Vec<Vec<f64>> {
    let side = cells.len().isqrt();
    let rows: Vec<f64> = cells.chunks(side).map(|row| row.iter().sum()).collect();
    let columns: Vec<f64> = (0..side).map(|at| cells[at..].iter().step_by(side).sum()).collect();
    let all: f64 = rows.iter().sum();
    let cell = |row: usize, column: usize| {
        let total = match normalize {
            Normalize::True => rows[row],
            Normalize::Pred => columns[column],
            Normalize::All => all,
            _ => 1.0,
        };
        cells[row * side + column] / total.max(1.0)
    };
    (0..side).map(|row| (0..side).map(|column| cell(row, column)).collect()).collect()
}
