//! Every decision about an attempt at a job, as state machines from inputs to commands. Nothing
//! here reads a clock, a file or a socket, so a simulation can drive it through any interleaving.

mod interface;
mod machine;
mod observers;
mod ranks;
pub mod regroup;
pub mod relay;
pub mod restart;
#[cfg(test)]
mod tests;
mod watchdog;

pub use interface::{Command, Input, Reading, Settings, Status, TICK, Verdict, Who};
pub use machine::Attempt;
