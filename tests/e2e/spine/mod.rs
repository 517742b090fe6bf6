//! Training end to end: the command, the loop, its events, and the plugin boundary.

mod arithmetic;
mod commands;
mod cycles;
mod events;
mod layers;
mod learning;
mod objective;
mod plugins;
mod processes;
mod refusals;
mod results;
pub mod support;
mod system;
mod weights;
