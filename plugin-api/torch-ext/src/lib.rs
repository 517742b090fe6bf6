//! What libtorch has and tch lacks, through a small C++ shim.
//!
//! No C++ exception crosses into Rust: each comes back as an [`Error`].

#![allow(unsafe_code, reason = "this crate is the shim's wrapper")]

mod autograd;
mod buckets;
mod bytes;
pub mod cuda;
mod error;
mod ffi;
pub mod foreach;
pub mod fused;
mod group;
mod modes;
mod shared;
mod store;
#[cfg(test)]
mod tests;

pub use autograd::{gradients, gradients_of_sum};
pub use buckets::Buckets;
pub use bytes::{to_bytes, with_bytes, with_bytes_mut};
pub use error::{Error, Result};
pub use group::{Aborter, Collectives, ProcessGroup};
pub use modes::{Autocast, set_flush_denormal};
pub use shared::SharedGroup;
pub use store::{Rendezvous, Store};
