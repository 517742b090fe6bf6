//! Layers, losses and metrics with PyTorch's numbers, for the engine and for plugins alike.

mod autocast;
#[doc(hidden)]
pub mod deferred;
mod error;
pub mod layers;
pub mod loss;
pub mod metric;
mod pair;
mod window;

pub use error::ShapeError;
#[doc(hidden)]
pub use pair::NO_CLASS;
pub use window::{WindowOptions, sliding_window};
