//! Layers, losses and metrics with PyTorch's numbers, for the engine and for plugins alike.

mod error;
pub mod layers;
pub mod loss;
pub mod metric;
mod pair;

pub use error::ShapeError;
