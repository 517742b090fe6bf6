//! Whether an elastic run goes on with other nodes, which spends no restart.

use orchestrator_vocabulary::{Failure, FailureKind};

use crate::failure::is_arrival;

/// How an attempt has ended short.
#[derive(Clone, Copy)]
pub struct Setback<'a> {
    /// `None` if it was refused.
    pub failure: Option<&'a Failure>,
    pub has_lost_a_node: bool,
    /// Nodes that have joined a run under way, and not yet trained in it.
    pub has_newcomers: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Regroup {
    WithThoseThere,
    WithoutNewcomers,
}

pub fn decide(Setback { failure, has_lost_a_node, has_newcomers }: Setback) -> Option<Regroup> {
    match failure {
        Some(failure) if is_arrival(failure) => Some(Regroup::WithThoseThere),
        Some(failure) if failure.kind == FailureKind::Interrupt => None,
        // A failure that only came at the same time comes back, and counts then.
        _ if has_lost_a_node => Some(Regroup::WithThoseThere),
        _ => has_newcomers.then_some(Regroup::WithoutNewcomers),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::{arrival, interrupt};

    #[test]
    fn only_a_change_of_nodes_is_free_and_a_signal_still_stops_the_run() {
        use Regroup::*;
        let error = Failure::new(FailureKind::Error, "boom");
        for (failure, has_lost_a_node, has_newcomers, expected) in [
            (Some(&arrival(1)), false, false, Some(WithThoseThere)),
            (Some(&error), true, true, Some(WithThoseThere)),
            (Some(&error), false, false, None),
            (Some(&interrupt(15)), true, true, None),
            (None, false, true, Some(WithoutNewcomers)),
            (None, false, false, None),
        ] {
            assert_eq!(decide(Setback { failure, has_lost_a_node, has_newcomers }), expected);
        }
    }
}
