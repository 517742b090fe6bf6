//! Starts, watches and rescues a run's processes. It loads neither libtorch nor a plugin, so
//! nothing that they do can take it down.
//!
//! `attempt` decides, `cluster` carries messages between nodes, and `run`, which alone knows both,
//! acts. Programs outside this workspace use `orchestrator-runner`, which keeps a part of it stable.

mod attempt;
mod claim;
pub mod cluster;
pub mod devices;
mod failure;
mod run;
mod update;

pub use orchestrator_protocol::message::Readers;
pub use run::{Prediction, Supervisor, Which};
pub use update::{Outcome, Position, Report, Start, Update};
