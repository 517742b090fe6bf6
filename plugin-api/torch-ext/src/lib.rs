//! What libtorch has and tch lacks, through a small C++ shim.
//!
//! No C++ exception crosses into Rust: each comes back as an [`Error`].

#![allow(unsafe_code, reason = "this crate is the shim's wrapper")]

mod autograd;
mod bytes;
pub mod cuda;
mod error;
mod ffi;
pub mod foreach;
pub mod fused;
mod modes;
#[cfg(test)]
mod tests;

pub use autograd::{gradients, gradients_of_sum};
pub use bytes::{to_bytes, with_bytes, with_bytes_mut};
pub use error::{Error, Result};
/// For other shims.
pub use ffi::{Addresses, Failure, TensorRefs};
pub use modes::{Autocast, prefer_deterministic, set_flush_denormal};
