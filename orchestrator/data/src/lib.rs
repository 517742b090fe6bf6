//! Readers, splits and sample order. Nothing here needs libtorch.
//!
//! A file is read into a `Source`, which holds its values as they are. [`Fitted`] is what the
//! training rows teach, and a [`Split`] applies it to some of a source's rows as they are fetched.

mod classes;
mod error;
mod fitted;
mod formats;
mod hold_out;
mod limits;
mod missing;
mod open;
pub mod order;
mod overlap;
mod read_ahead;
mod reading;
pub mod sampling;
mod settings;
mod source;
mod split;
mod statistics;
mod table;
mod threads;
mod vocabulary;
mod window;

pub use classes::Ignored;
pub use error::DataError;
pub use fitted::Fitted;
pub use hold_out::hold_out;
pub use open::{Data, Request};
pub use read_ahead::ReadAhead;
pub use split::Split;
pub use window::Augment;

/// The split that everything is learnt from, and that fractions are held out of.
const TRAIN: &str = "train";
