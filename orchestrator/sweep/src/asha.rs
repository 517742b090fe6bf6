//! Asynchronous successive halving (Li et al., 2020): at each rung a trial goes on only if it is
//! among the best of those that have come that far.

use orchestrator_config::options::sweep::Asha;
use orchestrator_vocabulary::Goal;

/// The rung, from 0, that a trial reaches with this many validations.
pub fn rung(asha: Asha, validations: u64) -> Option<usize> {
    let next = |count: &u64| count.checked_mul(asha.reduction.into());
    let rungs = std::iter::successors(Some(u64::from(asha.first)), next);
    rungs.take_while(|count| *count <= validations).position(|count| count == validations)
}

/// `None` is a trial with no finite value so far. A tie goes on.
pub fn goes_on(asha: Asha, goal: Goal, own: Option<f64>, others: &[Option<f64>]) -> bool {
    let better = others.iter().flatten().filter(|other| goal.improves(**other, own, 0.0)).count();
    better < (others.len() + 1).div_ceil(asha.reduction as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIRDS: Asha = Asha { first: 2, reduction: 3 };

    #[test]
    fn rungs_grow_by_the_reduction() {
        let rungs: Vec<_> =
            (0..60).filter_map(|count| Some((count, rung(THIRDS, count)?))).collect();
        assert_eq!(rungs, [(2, 0), (6, 1), (18, 2), (54, 3)]);
    }

    #[test]
    fn the_best_third_goes_on() {
        let others = [1.0, 2.0, 3.0, 4.0, 5.0].map(Some);
        let verdicts =
            |goal| [1.5, 2.0, 2.5, 4.5].map(|own| goes_on(THIRDS, goal, Some(own), &others));
        assert_eq!(verdicts(Goal::Min), [true, true, false, false]);
        assert_eq!(verdicts(Goal::Max), [false, false, false, true]);
    }

    #[test]
    fn no_value_loses_to_any_and_prunes_none() {
        assert!(goes_on(THIRDS, Goal::Min, None, &[]));
        assert!(!goes_on(THIRDS, Goal::Min, None, &[Some(1e30)]));
        assert!(goes_on(THIRDS, Goal::Min, Some(1e30), &[None, None]));
    }
}
