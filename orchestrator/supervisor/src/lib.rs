//! Starts, watches and rescues a run's processes. It loads neither libtorch nor a plugin, so
//! nothing that they do can take it down.

mod attempt;
mod commands;
pub mod devices;
mod installation;
mod plugins;
mod predict;
mod restart;
mod resume;
mod session;
mod update;

use std::sync::mpsc::{self, Receiver, Sender};

use attempt::Input;
pub use commands::Which;
use orchestrator_core::experiment::Refusal;
use orchestrator_core::message::Plan;
use orchestrator_core::result::RunResult;
pub use predict::Prediction;
pub use update::{Position, Report, Start, Update};

pub struct Supervisor<'a> {
    inputs: Receiver<Input>,
    sender: Sender<Input>,
    listener: Box<dyn FnMut(Update) + 'a>,
}

/// How a command ended.
pub struct Outcome {
    pub result: RunResult,
    /// Why it is invalid, with the line at fault.
    pub refusal: Option<Refusal>,
    pub plan: Option<Plan>,
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self {
            result: RunResult::invalid(refusal.kind, &refusal.message),
            refusal: Some(refusal),
            plan: None,
        }
    }
}

impl<'a> Supervisor<'a> {
    /// `listener` hears all that a person would want to see.
    pub fn new(listener: impl FnMut(Update) + 'a) -> Self {
        let (sender, inputs) = mpsc::channel();
        Self { inputs, sender, listener: Box::new(listener) }
    }

    /// Call the result with a signal's number to have the run save and stop. A second SIGINT stops
    /// it at once.
    pub fn signaller(&self) -> impl Fn(i32) + Send + use<> {
        let sender = self.sender.clone();
        move |signal| drop(sender.send(Input::Signal(signal)))
    }

    fn tell(&mut self, update: Update) {
        (self.listener)(update);
    }
}
