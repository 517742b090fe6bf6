//! What libtorch has and tch lacks, through a small C++ shim.
//!
//! No C++ exception crosses into Rust: each comes back as an [`Error`].

#![allow(unsafe_code, reason = "this crate is the shim's wrapper")]

mod autograd;
mod bytes;
mod error;
mod ffi;
pub mod foreach;
pub mod fused;
mod group;
mod modes;
#[cfg(test)]
mod tests;

pub use autograd::gradients;
pub use bytes::with_bytes;
pub use error::{Error, Result};
pub use group::{ProcessGroup, Rendezvous};
pub use modes::{Autocast, set_flush_denormal};
