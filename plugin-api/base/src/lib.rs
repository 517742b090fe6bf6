//! Write handlers that need no tensors. A library built on this crate alone is small, and loads
//! under any libtorch. For everything else use `orchestrator-plugin`, which includes all of this.
//!
//! Start at [`Handler`]; [`testing`] drives one without the orchestrator.

#[doc(hidden)]
pub mod boundary;
mod call;
mod event;
mod gathered;
mod handler;
mod media;
mod parameters;
mod plots;
mod setup;
mod state;
pub mod testing;

pub use anyhow::{self, Context, Error, Result, bail, ensure};
pub use boundary::host::progress;
pub use event::Event;
pub use gathered::{Block, Numbers};
pub use handler::Handler;
pub use orchestrator_vocabulary::media::{Histogram, Image, Media, MediaRecord};
pub use orchestrator_vocabulary::plot::{PlotKind, PlotOptions, Plots};
pub use orchestrator_vocabulary::secrets::{HIDDEN, without_secrets};
pub use orchestrator_vocabulary::{
    DType, DataDescription, EventKind, Failure, FailureKind, FieldDescription, Goal, INPUT,
    Invalid, OUTPUT, Phase, SampleId, Subscription, TARGET, Task, listing, unknown_name,
};
pub use parameters::NoParameters;
pub use setup::Setup;
pub use state::State;
pub use {serde, serde_json, tracing};
