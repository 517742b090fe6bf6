//! Plain data that the orchestrator and its plugins both speak of. Nothing here needs libtorch.

mod arguments;
mod data;
mod declaration;
mod event;
mod invalid;
mod later;
pub mod loss;
pub mod media;
pub mod metric;
pub mod plot;
pub mod secrets;
mod setup;
mod wording;

pub use data::{DType, DataDescription, FieldDescription, Task};
pub use declaration::{Declaration, Followed, Goal, Subscription};
pub use event::{EventKind, Failure, FailureKind, Phase, SampleId};
pub use invalid::Invalid;
pub use setup::RunContext;
pub use wording::{abridged, in_plain_words, listing, nearest, unknown_name};

/// The batch field that first-party readers put the features in.
pub const INPUT: &str = "input";
/// The batch field that losses and metrics compare with, unless told another.
pub const TARGET: &str = "target";
/// The model output that losses and metrics read, unless told another.
pub const OUTPUT: &str = "output";
/// The metric that holds the scaled sum of all losses.
pub const LOSS: &str = "loss";
