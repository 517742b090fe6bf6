//! Data in, and every sample's output out.

mod examples;
mod formats;
mod gathering;
mod hard_examples;
mod metric_learning;
mod predict;
mod sampling;
mod support;
