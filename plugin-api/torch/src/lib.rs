//! Everything that a plugin's author needs: the traits of the four kinds of plugin, the
//! [`export!`] macro, [`tch`] and the [`toolbox`]. `docs/plugins.md` is the guide.
//!
//! [`Model`], [`Handler`], [`Dataset`] and [`Optimizer`] each have a whole example, with a test
//! that uses [`testing`].

#[doc(hidden)]
pub mod boundary;
mod dataset;
mod devices;
mod event;
mod model;
mod optimizer;
mod step;
mod tensors;
pub mod testing;
mod variables;

pub use dataset::{Dataset, Field, Sample, SampleRequest};
pub use devices::{PathDevices, SetupDevices};
pub use event::{BlockTensors, EventTensors};
pub use model::Model;
pub use optimizer::{Optimizer, Slot};
pub use orchestrator_plugin_base::{
    Block, Context, DType, DataDescription, Error, Event, EventKind, Failure, FailureKind,
    FieldDescription, Goal, Handler, INPUT, Invalid, NoParameters, Numbers, OUTPUT, Phase, Result,
    SampleId, Setup, State, Subscription, TARGET, Task, anyhow, bail, ensure, progress, serde,
    tracing,
};
pub use orchestrator_plugin_base::{
    Histogram, Image, Media, MediaRecord, PlotKind, PlotOptions, Plots, listing, serde_json,
    unknown_name,
};
pub use step::Step;
pub use {orchestrator_toolbox as toolbox, tch};

/// Keeps other crates from implementing the traits that only add methods, so that they can grow.
mod sealed {
    pub trait Sealed {}

    impl Sealed for crate::Block<'_> {}
    impl Sealed for crate::Event<'_> {}
    impl Sealed for crate::Setup {}
    impl Sealed for crate::testing::TestEvent {}
    impl Sealed for tch::nn::Path<'_> {}
}

/// `use orchestrator_plugin::prelude::*;` is all that most plugins import.
pub mod prelude {
    pub use tch::nn::{self, Module, ModuleT};
    pub use tch::{self, Device, Kind, Tensor};

    pub use crate::toolbox::layers::*;
    pub use crate::toolbox::loss::Terms;
    pub use crate::{
        BlockTensors, Context, Dataset, Event, EventKind, EventTensors, Field, Goal, Handler,
        INPUT, Invalid, Model, NoParameters, OUTPUT, Optimizer, PathDevices, Phase, Result, Sample,
        SampleRequest, Setup, SetupDevices, Slot, State, Step, TARGET, bail, ensure, export,
        progress, toolbox, tracing,
    };
}
