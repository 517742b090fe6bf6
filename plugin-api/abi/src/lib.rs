//! The C ABI between the orchestrator (the host) and a plugin library.
//!
//! The rules that keep it stable:
//! - Every struct but [`Str`] starts with its own size, and only ever grows at its end.
//! - Data moves through two host functions, `get` and `put`, by [`topic`]. A new feature is a new
//!   topic; an unknown topic reads as absent, and an unknown event is ignored.
//! - Everything that crosses is borrowed, so each side frees only what it allocated.
//! - Nothing unwinds across a call, and libraries are never unloaded.

#![allow(unsafe_code)]

mod layout;
pub mod topic;
mod value;

pub use layout::{Call, Fault, Host, Library, Moment, Plugin, RawValue, Str, kind, level};
pub use value::{ArrayRef, TensorRef, Value};

/// A host loads only libraries of its own major version.
pub const MAJOR: u32 = 1;
/// Grows with additions; any minor version loads under any other.
pub const MINOR: u32 = 0;
/// The one symbol that a library exports: a [`Library`], as data.
pub const SYMBOL: &str = "orchestrator_library";
