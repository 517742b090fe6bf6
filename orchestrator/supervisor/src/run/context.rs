//! What every command works with: whom it hears, whom it tells, and its place among the nodes.

use orchestrator_install::{Host, StartError};
use orchestrator_vocabulary::Failure;

use super::inbox::Inbox;
use super::provenance::Recorder;
use crate::cluster::Layout;
use crate::failure;
use crate::update::{Outcome, Report, Update};

pub struct Context<'a> {
    pub inbox: Inbox,
    pub watcher: Box<dyn FnMut(Update) + 'a>,
    pub layout: Layout,
    /// While a command has a folder of its own.
    pub recorder: Option<Recorder>,
    /// Whether a few steps of training are to be traced.
    pub profile: bool,
}

impl Context<'_> {
    pub fn tell(&mut self, update: Update) {
        (self.watcher)(update);
    }

    /// The outcome of a command that can't go on.
    pub fn fail_with(&mut self, error: StartError) -> Outcome {
        match error {
            StartError::Refused(refusal) => (*refusal).into(),
            StartError::Failed(ref failure) => {
                self.tell(Update::Failed(&Report::bare((**failure).clone())));
                error.result().into()
            }
        }
    }
}

impl Host for Context<'_> {
    fn note(&mut self, text: String) {
        self.tell(Update::Note(text));
    }

    fn warn(&mut self, text: String) {
        self.tell(Update::Warning(text));
    }

    fn interrupt(&mut self) -> Option<Failure> {
        self.inbox.take_signal().map(failure::interrupt)
    }
}
