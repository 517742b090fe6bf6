//! Signals, deaths and stalls, in plain words.

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use orchestrator_config::options::units::Span;
use orchestrator_os::Ending;
use orchestrator_vocabulary::{Failure, FailureKind};

/// `timeout` and some shells send one interrupt twice: to the process, and to its group.
const SAME_INTERRUPT: Duration = Duration::from_millis(25);

/// When the first SIGINT came.
#[derive(Default)]
pub struct CtrlC(Option<Duration>);

impl CtrlC {
    pub fn is_repeated(&mut self, signal: i32, at: Duration) -> bool {
        signal == Signal::SIGINT as i32 && at > *self.0.get_or_insert(at) + SAME_INTERRUPT
    }
}

pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

pub fn interrupt(signal: i32) -> Failure {
    let mut failure =
        Failure::new(FailureKind::Interrupt, format!("interrupted by {}", signal_name(signal)));
    failure.signal = Some(signal);
    failure
}

/// The one interrupt that comes from no signal.
pub fn arrival(node: u32) -> Failure {
    Failure::new(FailureKind::Interrupt, format!("node {node} has arrived"))
}

pub fn is_arrival(failure: &Failure) -> bool {
    failure.kind == FailureKind::Interrupt && failure.signal.is_none()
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

/// `rewritten` is a mapped file that has changed.
pub fn death_of_rank(rank: u32, ending: Ending, rewritten: Option<PathBuf>) -> Failure {
    let mut failure = death(&format!("rank {rank}"), ending);
    if let Some(file) = rewritten.filter(|_| ending.signal == Some(Signal::SIGBUS as i32)) {
        failure.message = format!(
            "rank {rank} was killed by SIGBUS: {} is read in place, and was cut short or \
             rewritten during the run",
            file.display()
        );
    }
    failure.rank = Some(rank);
    failure
}

pub fn stall(timeout: Duration) -> Failure {
    let message = format!(
        "no progress for {}; raise `launch.stall_timeout`, or have a slow plugin call `progress()`",
        Span(timeout)
    );
    Failure::new(FailureKind::Stall, message)
}
