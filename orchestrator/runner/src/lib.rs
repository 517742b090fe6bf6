//! The supervisor as a library: build an [`Experiment`], give it to a [`Runner`], and read the
//! [`RunResult`]. `docs/rust-api.md` is the guide.
//!
//! This crate is all of the Rust API that stays stable; those behind it may change.

#![warn(missing_docs)]

mod experiment;

use std::path::Path;

pub use experiment::Experiment;
use nix::sys::signal::Signal;
use orchestrator_config::experiment::Refusal;
pub use orchestrator_store::metrics_log::{Record, Scope};
pub use orchestrator_store::number::{Metrics, Reading};
pub use orchestrator_store::result::{
    Checkpoints, ObjectiveResult, RunResult, Status, StopReason, Timing,
};
use orchestrator_supervisor::{self as supervisor, Outcome, Supervisor};
pub use orchestrator_vocabulary::{Failure, FailureKind, Goal, Phase, SampleId};

/// What happens while a [`Runner`] works.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<'a> {
    /// What the command would tell a person.
    Note(&'a str),
    /// What it would tell even with `--quiet`.
    Warning(&'a str),
    /// A line of `metrics.jsonl`.
    Record(&'a Record),
    /// An attempt has failed or was interrupted. A restart may follow.
    Failed(&'a Failure),
}

/// Starts and supervises workers, as the command does. Each method returns when they have all
/// ended, with what the command would print. It prints nothing, and handles no signal.
pub struct Runner<'a>(Supervisor<'a>);

impl Default for Runner<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Runner<'a> {
    /// One that nobody watches.
    pub fn new() -> Self {
        Self::watched_by(|_| {})
    }

    /// `watcher` is called on the runner's thread, and supervision waits for it.
    pub fn watched_by(mut watcher: impl FnMut(Update) + 'a) -> Self {
        Self(Supervisor::new(move |update| match update {
            supervisor::Update::Note(text) => watcher(Update::Note(&text)),
            supervisor::Update::Warning(text) => watcher(Update::Warning(&text)),
            supervisor::Update::Record(record) => watcher(Update::Record(record)),
            supervisor::Update::Failed(report) => watcher(Update::Failed(&report.failure)),
            _ => {}
        }))
    }

    /// Trains, validates and tests, in a new folder under `runs/`.
    pub fn run(&mut self, experiment: &Experiment) -> RunResult {
        result_of(experiment.source().and_then(|source| self.0.run(source, None, false)))
    }

    /// The same in `folder`. If that holds a run, it is continued, and the keys in which
    /// `experiment` differs count as changes.
    pub fn run_in(&mut self, experiment: &Experiment, folder: impl AsRef<Path>) -> RunResult {
        let folder = Some(folder.as_ref());
        result_of(experiment.source().and_then(|source| self.0.run(source, folder, true)))
    }

    /// Scores one split, with the weights that the run in `folder` is tested with.
    pub fn evaluate(
        &mut self,
        experiment: &Experiment,
        folder: impl AsRef<Path>,
        split: &str,
    ) -> RunResult {
        let run = Some(folder.as_ref());
        result_of(experiment.source().and_then(|it| self.0.evaluate(it, run, split, None, None)))
    }

    /// Loads plugins and data, and tries a few samples.
    pub fn check(&mut self, experiment: &Experiment) -> RunResult {
        result_of(experiment.source().and_then(|source| self.0.check(source)))
    }

    /// Call the result, from any thread, to have the run in progress save and stop as for SIGTERM.
    /// If there is none, the next one stops at its start.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let signal = self.0.signaller();
        move || signal(Signal::SIGTERM as i32)
    }
}

fn result_of(outcome: Result<Outcome, Refusal>) -> RunResult {
    outcome.unwrap_or_else(Outcome::from).result
}
