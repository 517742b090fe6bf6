//! The tree-structured Parzen estimator (Bergstra et al., 2011): of points drawn near the best
//! trials, take the one that is likeliest among those relative to the rest. Each kernel spans all
//! keys, so values that are good only together are found together.

use super::parzen::Mixture;
use super::{Dice, History};
use crate::{Point, Space};

/// Trials are random until this many have been started.
const RANDOM_TRIALS: usize = 10;
const GOOD_SHARE: f64 = 0.15;
const MOST_GOOD: usize = 25;
const CANDIDATES: usize = 24;
/// A kernel's width on the unit scale is this over the number of trials, down to `NARROWEST`.
const WIDTH: f64 = 1.5;
const NARROWEST: f64 = 0.02;

/// `None` where there is too little to go by, or every candidate has been tried.
pub fn suggest(space: &Space, history: &History, dice: &mut Dice) -> Option<Point> {
    let ranked = history.ranked.len();
    if ranked == 0 || history.all().count() < RANDOM_TRIALS {
        return None;
    }
    let width = (WIDTH / ranked.max(RANDOM_TRIALS) as f64).max(NARROWEST);
    let good_count = ((GOOD_SHARE * ranked as f64).ceil() as usize).min(MOST_GOOD);
    let by_rank = (1..=good_count).rev().map(|from_last| (from_last * from_last) as f64);
    let good = Mixture::new(space, width, history.all().zip(by_rank));
    let rest = Mixture::new(space, width, history.all().skip(good_count).map(|point| (point, 1.0)));

    let candidates = (0..CANDIDATES).map(|_| good.draw(dice)).filter(|point| !history.has(point));
    let scored =
        candidates.map(|point| (good.log_density(&point) - rest.log_density(&point), point));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, point)| point)
}
