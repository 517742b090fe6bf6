//! Whether a failed run starts again by itself.

use orchestrator_vocabulary::{Failure, FailureKind};

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Restart,
    /// With what to say about it, if anything.
    GiveUp(Option<String>),
}

pub fn decide(failure: &Failure, earlier: &[Failure], budget: u32) -> Decision {
    // A run is deterministic, so these come back for good. A kill or a stall may be the machine's
    // doing.
    let is_own_doing =
        matches!(failure.kind, FailureKind::Error | FailureKind::Panic | FailureKind::NonFinite);
    let is_same = |other: &Failure| {
        (other.kind, other.step, &other.message) == (failure.kind, failure.step, &failure.message)
    };
    if failure.kind == FailureKind::Interrupt || budget == 0 {
        Decision::GiveUp(None)
    } else if is_own_doing && earlier.iter().any(is_same) {
        let step = failure.step.map(|step| format!(" at step {step}")).unwrap_or_default();
        Decision::GiveUp(Some(format!(
            "giving up: the same failure came back{step}, so another restart wouldn't help"
        )))
    } else if earlier.len() >= budget as usize {
        Decision::GiveUp(Some(format!("giving up: all {budget} restarts are spent")))
    } else {
        Decision::Restart
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(kind: FailureKind, step: u64) -> Failure {
        let mut failure = Failure::new(kind, "boom");
        failure.step = Some(step);
        failure
    }

    #[test]
    fn only_a_runs_own_failure_gives_up_when_it_repeats() {
        use FailureKind::*;
        for (kind, restarts) in
            [(Error, false), (Panic, false), (NonFinite, false), (Signal, true), (Stall, true)]
        {
            assert_eq!(
                decide(&at(kind, 5), &[at(kind, 5)], 3) == Decision::Restart,
                restarts,
                "{kind}"
            );
            assert_eq!(decide(&at(kind, 6), &[at(kind, 5)], 3), Decision::Restart, "{kind}");
            assert_ne!(decide(&at(kind, 6), &[at(kind, 5)], 1), Decision::Restart, "{kind}");
        }
        assert_eq!(decide(&at(Interrupt, 5), &[], 3), Decision::GiveUp(None));
    }
}
