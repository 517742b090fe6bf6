//! The examples of `docs/plugins.md`. A test holds the page to these files, and runs them.

pub mod dataset;
pub mod handler;
pub mod model;
pub mod optimizer;
