//! The plugin's side of the C ABI. Authors reach it only through [`export!`](crate::export).

#![allow(unsafe_code)]

mod export;
pub(crate) mod host;
mod panics;
pub mod stand_in;

pub use export::{HandlerHooks as handler, Hooks, construct, describe, library};
pub(crate) use export::{HandlerHooks, deliver};
pub use orchestrator_abi as abi;

pub use crate::call::Call;
