//! Which GPUs there are, and which of them a run may use.

mod inventory;
mod visible;

pub(crate) use inventory::installed;
pub use visible::{Available, any_visible, available};
