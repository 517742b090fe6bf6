//! Sums and broadcasts between ranks: through shared memory, or through PyTorch's c10d.

#![allow(unsafe_code, reason = "this crate wraps a shim, and maps shared memory")]

mod buckets;
mod ffi;
mod group;
mod order;
mod shared;
mod store;
#[cfg(test)]
mod tests;

pub use buckets::Buckets;
pub use group::{Aborter, Collectives, ProcessGroup};
use orchestrator_torch_ext::{Error, Result};
pub use order::{Order, halves};
pub use shared::SharedGroup;
pub use store::{Rendezvous, Store};
