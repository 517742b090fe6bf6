//! What the supervisor tells whoever is watching.

use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_protocol::message::Plan;
use orchestrator_store::metrics_log::Record;
use orchestrator_store::result::RunResult;
use orchestrator_vocabulary::{Failure, Phase};

#[non_exhaustive]
pub enum Update<'a> {
    Note(String),
    Warning(String),
    /// The workers have loaded everything.
    Started(Start<'a>),
    /// About ten times a second.
    Progress(Position),
    /// A line of `metrics.jsonl`.
    Record(&'a Record),
    /// An attempt has failed or was interrupted; a restart may follow.
    Failed(&'a Report),
}

pub struct Start<'a> {
    pub experiment: &'a Experiment,
    pub plan: &'a Plan,
    /// `None` for a command that keeps no folder.
    pub run_dir: Option<&'a Path>,
    pub threads: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub phase: Option<Phase>,
    pub epoch: u64,
    pub step: u64,
    /// Of this phase, over all ranks.
    pub samples_done: u64,
    pub samples_in_phase: u64,
    /// By this attempt, in all phases.
    pub samples_seen: u64,
    pub loss: f64,
}

/// A failure, with all that helps a person to decide what to do next.
#[derive(Clone, Debug)]
pub struct Report {
    pub failure: Failure,
    pub backtrace: String,
    /// The log of the rank at fault.
    pub log: Option<PathBuf>,
    /// The node that has it, if that is another.
    pub log_node: Option<u32>,
    /// The last lines that this attempt wrote there.
    pub log_tail: String,
    pub save_error: Option<String>,
    /// `None` where there is nothing to resume.
    pub run_dir: Option<PathBuf>,
}

impl Report {
    /// For a failure that no rank's log adds to.
    pub(crate) fn bare(failure: Failure) -> Self {
        Self {
            failure,
            backtrace: String::new(),
            log: None,
            log_node: None,
            log_tail: String::new(),
            save_error: None,
            run_dir: None,
        }
    }
}

/// How a command ended.
pub struct Outcome {
    pub result: RunResult,
    /// Why it is invalid, with the line at fault.
    pub refusal: Option<Refusal>,
    pub plan: Option<Plan>,
}

impl From<RunResult> for Outcome {
    fn from(result: RunResult) -> Self {
        Self { result, refusal: None, plan: None }
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        let result = RunResult::invalid(refusal.kind, &refusal.message);
        Self { result, refusal: Some(refusal), plan: None }
    }
}
