//! From splits, in files or in plugins, to batches of tensors.

mod batch;
mod dataset;
mod feed;
mod targets;

pub use batch::{Batch, Field, Fields, shared_field};
pub use feed::{Draw, Feed};
