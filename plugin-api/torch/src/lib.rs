//! Everything that a plugin's author needs: the traits of the four kinds of plugin, the
//! [`export!`] macro, [`tch`] and the [`toolbox`]. `docs/plugins.md` is the guide.

#[doc(hidden)]
pub mod boundary;
mod dataset;
mod event;
mod model;
mod optimizer;
mod step;

pub use dataset::{Dataset, Field, Sample, SampleRequest};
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
    Histogram, Image, Media, MediaRecord, PlotKind, PlotOptions, Plots, serde_json,
};
pub use step::Step;
pub use {orchestrator_toolbox as toolbox, tch};

/// `use orchestrator_plugin::prelude::*;` is all that most plugins import.
pub mod prelude {
    pub use tch::nn::{self, Module, ModuleT};
    pub use tch::{self, Device, Kind, Tensor};

    pub use crate::toolbox::layers::*;
    pub use crate::toolbox::loss::Terms;
    pub use crate::{
        BlockTensors, Context, Dataset, Event, EventKind, EventTensors, Field, Goal, Handler,
        INPUT, Invalid, Model, NoParameters, OUTPUT, Optimizer, Phase, Result, Sample,
        SampleRequest, Setup, Slot, State, Step, TARGET, bail, ensure, export, progress, toolbox,
        tracing,
    };
}
