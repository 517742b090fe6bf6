//! Hyperparameter search. Every trial is an ordinary `orchestrator run` in a process of its own, so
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
mod table;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use folder::Folder;
use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_store::run_dir::RunDir;
use orchestrator_supervisor::Supervisor;
use probe::Unready;
pub use result::{Objective, SweepResult, SweepStatus, TrialResult, TrialStatus};
use running::Input;
pub use space::{Point, Space};

/// What a sweep tells whoever is watching.
#[non_exhaustive]
pub enum Update {
    Note(String),
    Warning(String),
    /// A trial has ended; `best` is the best value so far.
    Trial {
        trial: Box<TrialResult>,
        planned: u32,
        best: Option<f64>,
    },
}

pub struct Sweeper<'a> {
    /// Only for the check before the first trial.
    checker: Supervisor<'a>,
    inputs: Receiver<Input>,
    sender: Sender<Input>,
    listener: &'a dyn Fn(Update),
}

impl<'a> Sweeper<'a> {
    pub fn new(listener: &'a dyn Fn(Update)) -> Self {
        let checker = Supervisor::new(move |update| match update {
            orchestrator_supervisor::Update::Note(text) => listener(Update::Note(text)),
            orchestrator_supervisor::Update::Warning(text) => listener(Update::Warning(text)),
            _ => {}
        });
        let (sender, inputs) = mpsc::channel();
        Self { checker, inputs, sender, listener }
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
        Folder::holds_sweep(folder)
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
            Err(Unready::Refused(refusal)) => Err(refusal),
            Err(Unready::Interrupted(failure)) => {
                Ok(SweepResult::unstarted(SweepStatus::Interrupted, *failure))
            }
        }
    }

    fn tell(&self, update: Update) {
        (self.listener)(update);
    }
}
