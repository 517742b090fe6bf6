//! `[objective]`, `[checkpoint]` and `[launch]`

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use orchestrator_vocabulary::{Goal, Invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{Auto, Keep, Loaders, Period, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Objective {
    /// Default: `valid.loss`; with no valid split, `train.loss`.
    pub metric: String,
    /// Default: the metric's own direction.
    pub goal: Option<Goal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Checkpointing {
    /// `auto` is each epoch, and every minute while that is cheap; at least every 15 minutes.
    pub every: Period,
    /// Beside the best.
    pub keep: Keep,
    pub snapshots: bool,
}

impl Default for Checkpointing {
    fn default() -> Self {
        Self { every: Period::Auto, keep: Keep(NonZeroU32::new(2)), snapshots: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Launch {
    pub processes: Auto,
    pub device: DeviceChoice,
    pub gpus_per_process: u32,
    pub backend: Backend,
    /// NCCL and Gloo reduce gradients in pieces of this many MiB, while backward goes on.
    pub bucket_mb: f64,
    /// Per process. `auto` is cores / processes, or what a resumed run had.
    pub threads: Auto,
    pub deterministic: bool,
    /// On a GPU, matrix products in single precision may use TF32.
    pub tf32: bool,
    /// cuDNN times its kernels for each shape of input, and takes the fastest.
    pub cudnn_benchmark: bool,
    pub restarts: u32,
    pub stall_timeout: Span,
    pub grace: Span,
    /// The interpreter of a run that names Python. Default: the one that pip installed the command
    /// for, or else `python3`.
    pub python: Option<PathBuf>,
    /// The processes that read a Python dataset, or the threads that decode images, per rank; with
    /// 0, the rank reads them itself.
    pub loaders: Loaders,
}

impl Default for Launch {
    fn default() -> Self {
        Self {
            processes: Auto(None),
            device: DeviceChoice::Auto,
            gpus_per_process: 1,
            backend: Backend::Auto,
            bucket_mb: 25.0,
            threads: Auto(None),
            deterministic: false,
            tf32: false,
            cudnn_benchmark: false,
            restarts: 0,
            stall_timeout: Span::seconds(600),
            grace: Span::seconds(30),
            python: None,
            loaders: Loaders(None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
}

/// How the ranks reduce. `auto` is NCCL between GPUs, shared memory between the CPU processes of one
/// supervisor, and otherwise Gloo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Auto,
    Nccl,
    /// Also lets several processes share a GPU.
    Gloo,
}

impl Launch {
    /// How long a stop waits for the step in progress, and then for each rank's answer. That leaves
    /// a third of the grace for the save.
    pub fn patience(&self) -> Duration {
        (self.grace.0 / 3).max(Duration::from_secs(1))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for (key, count, most) in
            [("processes", self.processes, 256), ("threads", self.threads, 1024)]
        {
            Invalid::unless(
                count.0.is_none_or(|count| count.get() <= most),
                key,
                format!("must be at most {most}"),
            )?;
        }
        let message =
            "picks kernels by their speed, so `deterministic` couldn't hold; set only one";
        Invalid::unless(!(self.cudnn_benchmark && self.deterministic), "cudnn_benchmark", message)?;
        Invalid::unless(self.bucket_mb > 0.0, "bucket_mb", "must be above 0")?;
        Invalid::unless(self.gpus_per_process > 0, "gpus_per_process", "must be at least 1")
    }
}
