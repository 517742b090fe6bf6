//! The plugin's side of the C ABI. Authors reach it only through [`export!`](crate::export).

#![allow(unsafe_code)]

mod call;
mod export;
pub(crate) mod host;
mod panics;
pub mod stand_in;

pub use call::Call;
pub(crate) use export::deliver;
pub use export::{Hooks, construct, describe, library};
pub use orchestrator_abi as abi;

pub use crate::handler::HandlerHooks as handler;
