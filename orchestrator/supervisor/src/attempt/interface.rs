//! What goes into an attempt, and what comes out.

use std::path::PathBuf;
use std::time::Duration;

use orchestrator_os::Ending;
use orchestrator_protocol::message::{Cause, FromChild, Summary, ToChild};
use orchestrator_protocol::status::Activity;
use orchestrator_vocabulary::{Failure, Phase, SampleId};

pub const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Settings {
    /// How many each node has.
    pub ranks: Vec<u32>,
    pub stall_timeout: Duration,
    /// A third of `launch.grace`.
    pub patience: Duration,
    /// Its handlers are constructed, and get no `run_end`.
    pub is_dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Rank(u32),
    Rescuer,
    Observer(usize),
}

#[derive(Debug)]
pub enum Input {
    /// Time is counted, so that a job that was suspended as a whole doesn't wake up to a timeout.
    Tick(Duration),
    Message(Who, FromChild),
    /// After all its messages. With a mapped file that has been rewritten, if there is one.
    Exited(Who, Ending, Option<PathBuf>),
    /// With when it came, since the start.
    Signal(i32, Duration),
    NodeSignalled(u32, i32),
    /// It can't start its ranks.
    NodeRefused(u32, String),
    NodeLost(u32, Failure),
    /// It waits to join an elastic run.
    NodeArrived(u32),
    /// The run's files can't be written.
    StorageFailed(Failure),
    /// The answer to a start that failed.
    Unstartable(Who, String),
    /// The answer to [`Command::Open`].
    Opened(Result<(), String>),
    /// The answer to [`Command::Collect`], with the newest checkpoint's step and path.
    Collected(Result<(), String>, Option<(u64, PathBuf)>),
}

/// An answer to one comes before any other news.
#[derive(Debug)]
pub enum Command {
    Send(Who, ToChild),
    Kill(Who),
    StartObserver(usize, String),
    StartRescuer,
    /// Write the run folder, and announce the start.
    Open,
    /// A saver that died left its claim in the shared status, and the ranks go by that if the
    /// supervisor is killed.
    ReleaseClaim,
    /// Sync the metrics log, and find the newest checkpoint; first fetch it from this node.
    Collect(Option<u32>),
    Disconnect(u32),
    Note(String),
    Warn(String),
}

/// What can be seen without asking any process.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Those of other nodes are a tick old at most, and fresh with any news of them.
    pub ranks: Vec<Reading>,
    /// The newest snapshot's commit.
    pub snapshot: Option<u64>,
    /// Each node that is still connected, and how long it has been silent.
    pub silences: Vec<(u32, Duration)>,
}

/// A rank's slot in the shared status.
#[derive(Clone, Debug)]
pub struct Reading {
    pub heartbeats: u64,
    pub activity: Activity,
    pub commit: u64,
    pub epoch: u64,
    pub step: u64,
    pub phase: Option<Phase>,
    pub sample_ids: Vec<SampleId>,
}

#[derive(Debug)]
pub enum Verdict {
    Finished(Box<Summary>),
    Failed {
        failure: Failure,
        backtrace: String,
        save_error: Option<String>,
    },
    /// The experiment, its plugins or its data are wrong, as this rank's log may show.
    Refused(Cause, u32),
}

#[cfg(test)]
impl Reading {
    pub const NEW: Self = Self {
        heartbeats: 0,
        activity: Activity::Working,
        commit: 0,
        epoch: 0,
        step: 0,
        phase: None,
        sample_ids: Vec::new(),
    };
}
