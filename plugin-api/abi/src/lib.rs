//! The C ABI between the orchestrator (the host) and a plugin library.
//!
//! A library exports one symbol, `orchestrator_library`: a `Library`, as data, that lists its
//! plugins. Each `Plugin` is a kind, a name and some hooks. Each hook gets a `Call`, whose `get`
//! and `put` carry all data, by topic and name.
//!
//! # A plugin's life
//!
//! The host checks the library's versions, calls `attach`, and then, in each process that needs the
//! plugin: `create`; `load_state`, if the run goes on from a checkpoint; `on_event` and `work`,
//! with `save_state` between them; and `destroy`. After a crash it is created anew.
//!
//! # What `create` gets
//!
//! The topic `SETUP` has three JSON objects. `parameters` is the plugin's table in the experiment
//! file, and `variables` is the table `[variables]`. `surroundings` has these keys:
//!
//! ```text
//! name                 of the plugin's table
//! rank, world_size     this process, from 0, and how many there are
//! seed                 the run's
//! gpus                 this process's CUDA devices, as a list of numbers; empty on CPU
//! run_dir              where a plugin's own files belong
//! base_dir             what the experiment's relative paths start from
//! data                 {"fields": {NAME: {"dtype": "f32", "shape": [4]}}, "task": "classification"
//!                      or "regression" or "multilabel" or null, "classes": [NAME]}
//! objective            the metric that the run is judged by, such as "valid.loss"
//! stages               the names in `training.stages`
//! learning_rates       {OPTIMIZER: rate}, as the experiment sets them
//! total_steps, steps_per_epoch
//! experiment           the whole experiment, with its defaults filled in
//! experiment_toml      the same, as TOML
//! ```
//!
//! # What `create` declares
//!
//! It puts one JSON object as `DECLARATION`. Every key may be left out, and so may `phase` and
//! `every`. Events and phases go by their constants' names, in lower case.
//!
//! ```text
//! subscriptions        [{"event": "step_end", "phase": "train", "every": 10}]
//! metrics              those that it records: {NAME: "min" or "max" or null}
//! follows              those that it needs, by the parameter that names each:
//!                      {PARAMETER: {"metric": "valid.loss", "needs_goal": true}}
//! gather               per-sample fields for `outputs_gathered`: {PHASE: ["output", "target"]}
//! length               a dataset's number of samples
//! data                 a dataset's {"task": "classification", "classes": [NAME]}
//! ```
//!
//! # What keeps it stable
//!
//! - Every struct but `Str` starts with its own size, and only ever grows at its end. Set `size` to
//!   the size that you were compiled with. A field beyond the other side's `size` counts as zero.
//! - No number or name changes its meaning. A new feature is a new topic, name, key or event.
//! - Both sides pass over what they don't know: a topic reads as absent, and an event or a JSON key
//!   is ignored. An unknown phase counts as `test`, and an unknown kind of failure as `error`. Only
//!   an unknown request fails the call, since the plugin would count on its effect.
//! - Everything that crosses is borrowed, so each side frees only what it allocated.
//! - Nothing unwinds across a call, and libraries are never unloaded.

#![allow(unsafe_code)]

mod growing;
pub mod kind;
mod layout;
pub mod level;
pub mod topic;
mod value;

pub use growing::Growing;
pub use layout::{Call, Fault, Host, Library, Moment, Plugin, RawValue, Str};
pub use value::{ArrayRef, TensorRef, Value};

/// A host loads only libraries of its own major version.
pub const MAJOR: u32 = 1;
/// Grows with additions; any minor version loads under any other.
pub const MINOR: u32 = 0;
/// The one symbol that a library exports: a [`Library`], as data.
pub const SYMBOL: &str = "orchestrator_library";

/// # Safety
/// `start` must be null, or point at `len` values that stay unchanged for `'a`.
unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
