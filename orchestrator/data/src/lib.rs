//! Readers, splits and sample order. Nothing here needs libtorch.
//!
//! A file is read into a `Source`, which holds its values as they are. [`Fitted`] is what the
//! training rows teach, and a [`Split`] applies it to some of a source's rows as they are fetched.

mod buffer;
mod cache;
mod classes;
mod error;
mod fitted;
mod formats;
mod framing;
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

pub use cache::Cache;
pub use classes::Ignored;
pub use error::DataError;
pub use fitted::Fitted;
pub use framing::Augment;
pub use hold_out::hold_out;
pub use open::{Data, Request};
pub use read_ahead::ReadAhead;
pub use split::{Fetched, Split};

/// The split that everything is learnt from, and that fractions are held out of.
const TRAIN: &str = "train";
