//! The worker, as a library. The loop in `train` is handed its [`parts`], and commits each task
//! that it completes. A control thread can freeze the last commit and save it, whatever the loop's
//! thread is doing.
//!
//! Each module imports only those that are listed before it.

// The traits and the values that cross them.
pub mod parts;

// What the loop is made of.
mod state;

mod input;
mod measure;
mod optimize;
mod plugins;
mod sync;

// The loop, and the threads around it.
mod train;
pub mod worker;

// The parts of a run in Rust or C.
pub mod native;
