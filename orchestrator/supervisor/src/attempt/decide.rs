//! The dispatcher's decisions, as functions of plain values.

use std::time::Duration;

use nix::sys::signal::Signal;
use orchestrator_os::Ending;
use orchestrator_protocol::status::Activity;
use orchestrator_vocabulary::{Failure, FailureKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saver {
    Survivor {
        rank: u32,
        from_snapshot: bool,
    },
    /// A new process, from the snapshot.
    Rescuer,
}

/// `survivors` are the living ranks, each with the commit that it can save, in rank order. The
/// snapshot is in reach of node 0's ranks alone, which are the first `near`.
pub fn saver(survivors: &[(u32, Option<u64>)], snapshot: Option<u64>, near: u32) -> Saver {
    match survivors.iter().rev().max_by_key(|(_, commit)| *commit) {
        Some((rank, commit)) if *commit >= snapshot => {
            Saver::Survivor { rank: *rank, from_snapshot: false }
        }
        _ => match survivors.first().filter(|(rank, _)| *rank < near) {
            Some((rank, _)) => Saver::Survivor { rank: *rank, from_snapshot: true },
            None => Saver::Rescuer,
        },
    }
}

/// The rank that the others are waiting for. `None` if all are in the collective: the one at fault
/// is then the one that doesn't answer.
pub fn stalled_rank(activities: &[Activity]) -> Option<u32> {
    activities.iter().position(|activity| *activity != Activity::Waiting).map(|rank| rank as u32)
}

/// A short `stall_timeout` is meant for batches, not for loading libtorch or a large file.
pub fn stall_limit(activities: &[Activity], stall_timeout: Duration) -> Duration {
    let least = if activities.contains(&Activity::Loading) {
        Duration::from_secs(600)
    } else {
        Duration::ZERO
    };
    stall_timeout.max(least)
}

pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

pub fn interrupt_failure(signal: i32) -> Failure {
    let mut failure =
        Failure::new(FailureKind::Interrupt, format!("interrupted by {}", signal_name(signal)));
    failure.signal = Some(signal);
    failure
}

/// A process's unasked-for end, in plain words.
pub fn death(who: &str, ending: Ending) -> Failure {
    let Some(signal) = ending.signal else {
        return Failure::new(
            FailureKind::Error,
            format!("{who} exited by itself, with status {}", ending.code.unwrap_or(-1)),
        );
    };
    let meaning = match Signal::try_from(signal) {
        Ok(Signal::SIGKILL) => format!(
            ": probably out of memory (its peak use was {} MiB)",
            ending.peak_memory_bytes >> 20
        ),
        Ok(Signal::SIGBUS) => ": a file that it had mapped was cut short or became unreadable, or shared memory ran out".into(),
        Ok(Signal::SIGSEGV) => {
            ": an invalid memory access, probably in a plugin's native code".into()
        }
        Ok(Signal::SIGABRT) => ": it aborted, as an uncaught C++ exception, a stack overflow or a \
                                failed allocation does"
            .into(),
        Ok(Signal::SIGILL) => ": it met an instruction that this processor lacks".into(),
        _ => String::new(),
    };
    let mut failure = Failure::new(
        FailureKind::Signal,
        format!("{who} was killed by {}{meaning}", signal_name(signal)),
    );
    failure.signal = Some(signal);
    failure
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_commit_is_saved_by_the_lowest_rank_that_has_it() {
        let by = |rank, from_snapshot| Saver::Survivor { rank, from_snapshot };
        assert_eq!(super::saver(&[(1, Some(8))], Some(7), 1), by(1, false));
        assert_eq!(super::saver(&[(0, None), (1, Some(6))], Some(7), 1), by(0, true));
        assert_eq!(super::saver(&[(1, Some(6))], Some(7), 1), Saver::Rescuer);
        let saver = |survivors, snapshot| saver(survivors, snapshot, 4);
        assert_eq!(saver(&[(0, Some(7)), (2, Some(8)), (3, Some(8))], Some(5)), by(2, false));
        assert_eq!(saver(&[(0, None), (1, Some(8))], Some(8)), by(1, false));
        assert_eq!(saver(&[(1, Some(7))], Some(8)), by(1, true));
        assert_eq!(saver(&[(1, None), (2, None)], Some(0)), by(1, true));
        assert_eq!(saver(&[], Some(8)), Saver::Rescuer);
    }

    #[test]
    fn a_stall_is_blamed_on_the_rank_that_is_not_waiting() {
        use Activity::*;
        assert_eq!(stalled_rank(&[Waiting, Working, Waiting]), Some(1));
        assert_eq!(stalled_rank(&[Saving, Waiting]), Some(0));
        assert_eq!(stalled_rank(&[Waiting, Waiting]), None);
    }
}
