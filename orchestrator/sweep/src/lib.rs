//! Hyperparameter search. A trial has one run for each combination in `[sweep.repeat]`, and so just
//! one without that table. Every run is an ordinary `orchestrator run` in a process of its own, so
//! it crashes, saves and resumes as any run does. Nothing here loads libtorch or a plugin.
//!
//! `prepare` refuses what can't work, `sampler` picks each trial's values, `running` starts and
//! watches the trials, `asha` prunes them, and `folder` keeps all that must outlive a kill.

mod asha;
mod changes;
mod definition;
mod folder;
mod idle;
mod prepare;
mod probe;
mod result;
mod running;
pub mod sampler;
mod shares;
mod space;
mod state;
mod statistics;
mod table;
mod trial;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use folder::Folder;
use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_install::StartError;
use orchestrator_store::run_dir::{RunDir, SWEEP_FILE};
use orchestrator_supervisor::{Supervisor, Update};
pub use result::{Objective, RepeatResult, SweepResult, SweepStatus, TrialResult, TrialStatus};
use running::Input;
pub use space::{Point, Space};

/// A trial, or one run of a repeated trial, has ended.
pub struct Ended<'a> {
    pub trial: &'a TrialResult,
    /// Among the trial's `runs`.
    pub run: Option<usize>,
    /// How many trials there will be.
    pub planned: u32,
    /// The best trial's objective so far.
    pub best: Option<f64>,
}

pub type OnEnd<'a> = &'a dyn Fn(&Ended);

pub struct Sweeper<'a> {
    /// Only for the check before the first trial.
    checker: Supervisor<'a>,
    inputs: Receiver<Input>,
    sender: Sender<Input>,
    listener: &'a dyn Fn(Update),
    on_end: OnEnd<'a>,
}

impl<'a> Sweeper<'a> {
    /// `listener` hears notes and warnings.
    pub fn new(listener: &'a dyn Fn(Update), on_end: OnEnd<'a>) -> Self {
        let checker = Supervisor::new(move |update| {
            if matches!(update, Update::Note(_) | Update::Warning(_)) {
                listener(update);
            }
        });
        let (sender, inputs) = mpsc::channel();
        Self { checker, inputs, sender, listener, on_end }
    }

    /// Call the result with a signal's number to have the running trials save and the sweep stop.
    pub fn signaller(&self) -> impl Fn(i32) + Send + use<> {
        let (sender, stop_check) = (self.sender.clone(), self.checker.signaller());
        move |signal| {
            let _ = sender.send(Input::Signal(signal));
            stop_check(signal);
        }
    }

    pub fn holds_sweep(folder: &Path) -> bool {
        folder.join(SWEEP_FILE).is_file()
    }

    /// The experiment of the sweep in `folder`.
    pub fn source_of_sweep(folder: &Path) -> Result<Source, Refusal> {
        let path = folder.join(folder::EXPERIMENT);
        let source = match (!path.exists()).then(|| Folder::stored_experiment(folder)).flatten() {
            Some(text) => Source::from_text(&path, text),
            None => Source::open(&path),
        };
        Ok(RunDir::at(folder).map_err(Refusal::because)?.adopt(source?))
    }

    /// Searches in `folder`, or in a new one under `runs/`. With `resume`, a sweep that the folder
    /// holds is continued. Trials run as children of this very program, and stop when the calling
    /// thread ends.
    pub fn sweep(
        &mut self,
        source: &Source,
        folder: Option<&Path>,
        resume: bool,
    ) -> Result<SweepResult, Refusal> {
        match self.prepare(source, folder, resume) {
            Ok(prepared) => Ok(running::run(self, prepared)),
            Err(StartError::Refused(refusal)) => Err(*refusal),
            Err(StartError::Failed(failure)) => {
                Ok(SweepResult::unstarted(SweepStatus::Interrupted, *failure))
            }
        }
    }

    fn note(&self, text: impl Into<String>) {
        (self.listener)(Update::Note(text.into()));
    }

    fn warn(&self, text: impl Into<String>) {
        (self.listener)(Update::Warning(text.into()));
    }
}
