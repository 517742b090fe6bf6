//! The run's tensors, and the last committed state.

mod collector;
mod files;
mod load;
mod snapshots;
mod vault;
mod weights;

pub use collector::Collector;
pub use load::{Fit, load_tensors};
pub use snapshots::Snapshotter;
pub use vault::{Committed, Held, Vault};
pub use weights::{Named, Weights, names_of, shared, tensors};
