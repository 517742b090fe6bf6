//! Starts, watches and rescues a run's processes. It loads neither libtorch nor a plugin, so
//! nothing that they do can take it down.
//!
//! Programs outside this workspace use `orchestrator-runner`, which keeps a part of this stable.

mod attempt;
mod choose;
pub mod cluster;
mod commands;
pub mod devices;
mod digests;
mod equipment;
pub mod installation;
mod model_file;
mod plugins;
mod predict;
mod restart;
mod resume;
mod session;
mod update;

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};

use attempt::Input;
pub use choose::Which;
use cluster::{Layout, Role};
use orchestrator_config::experiment::Refusal;
use orchestrator_protocol::message::Plan;
use orchestrator_store::result::RunResult;
pub use predict::Prediction;
pub use update::{Position, Report, Start, Update};

pub struct Supervisor<'a> {
    inputs: Receiver<Input>,
    sender: Sender<Input>,
    listener: Box<dyn FnMut(Update) + 'a>,
    /// The first signal, for the waits between nodes, which must leave `inputs` alone.
    signal: Arc<AtomicI32>,
    layout: Layout,
    role: Role,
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
        Self {
            inputs,
            sender,
            listener: Box::new(listener),
            signal: Arc::default(),
            layout: Layout::default(),
            role: Role::Alone,
        }
    }

    /// Call the result with a signal's number to have the run save and stop. A second SIGINT stops
    /// it at once.
    pub fn signaller(&self) -> impl Fn(i32) + Send + use<> {
        let (sender, first) = (self.sender.clone(), self.signal.clone());
        move |signal| {
            let _ = first.compare_exchange(0, signal, SeqCst, SeqCst);
            let _ = sender.send(Input::Signal(signal));
        }
    }

    fn tell(&mut self, update: Update) {
        (self.listener)(update);
    }
}
