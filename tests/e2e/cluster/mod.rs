//! Several supervisors as one run, held against runs on one machine.

mod deaths;
mod hosts;
mod pair;
mod refusals;
mod system;
mod together;
