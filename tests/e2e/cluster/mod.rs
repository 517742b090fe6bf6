//! Several supervisors as one run, held against runs on one machine.

mod deaths;
mod elastic;
mod hosts;
pub mod pair;
mod refusals;
mod system;
mod together;
