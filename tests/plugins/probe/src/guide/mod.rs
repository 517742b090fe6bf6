//! The manual's Rust, with what its excerpts leave out. `tests/e2e/manual` holds the pages to these
//! files, and runs them.

pub mod dataset;
pub mod handler;
pub mod listener;
pub mod model;
pub mod optimizer;
pub mod painter;
pub mod printer;
pub mod sentences;
pub mod worst_loss;
