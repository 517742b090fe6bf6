//! The JSON that a run prints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_vocabulary::{Failure, FailureKind, Goal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::Metrics;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunResult {
    pub schema: u32,
    pub status: Status,
    pub stop_reason: Option<StopReason>,
    pub run_dir: Option<PathBuf>,
    pub world_size: u32,
    pub epochs: u64,
    pub steps: u64,
    pub restarts: u32,
    /// By split.
    pub metrics: BTreeMap<String, Metrics>,
    pub objective: Option<ObjectiveResult>,
    pub checkpoints: Checkpoints,
    pub timing: Timing,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Exit code 0.
    Completed,
    /// Exit code 1.
    Failed,
    /// Exit code 2: refused before any training.
    Invalid,
    /// Exit code 128 + the signal.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    Epochs,
    MaxSteps,
    MaxTime,
    EarlyStopping,
    Handler,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectiveResult {
    pub metric: String,
    pub goal: Goal,
    /// The best seen; `null` unless the run completed.
    pub value: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Checkpoints {
    pub last: Option<PathBuf>,
    pub best: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Timing {
    pub total_s: f64,
    /// The wall time of the training phases, with everything that runs inside them.
    pub train_s: f64,
    /// The part of `total_s` spent taking snapshots.
    pub snapshot_s: f64,
    pub snapshots: u64,
    /// How long the loop waited for batches, averaged over the ranks.
    #[serde(default)]
    pub data_s: f64,
    /// How long it waited for other ranks, likewise.
    #[serde(default)]
    pub sync_s: f64,
    /// How long it waited for checkpoints.
    #[serde(default)]
    pub save_s: f64,
}

impl ObjectiveResult {
    #[doc(hidden)]
    pub fn new(metric: String, goal: Goal, value: Option<f64>) -> Self {
        Self { metric, goal, value }
    }
}

impl RunResult {
    #[doc(hidden)]
    pub fn new(status: Status) -> Self {
        Self {
            schema: SCHEMA,
            status,
            stop_reason: None,
            run_dir: None,
            world_size: 0,
            epochs: 0,
            steps: 0,
            restarts: 0,
            metrics: BTreeMap::new(),
            objective: None,
            checkpoints: Checkpoints::default(),
            timing: Timing::default(),
            failure: None,
        }
    }

    #[doc(hidden)]
    pub fn invalid(kind: FailureKind, message: &str) -> Self {
        Self { failure: Some(Failure::new(kind, message)), ..Self::new(Status::Invalid) }
    }

    /// Such as `metric("test", "accuracy")`. It is NaN where the JSON has `null`.
    pub fn metric(&self, split: &str, name: &str) -> Option<f64> {
        self.metrics.get(split)?.get(name)?.number()
    }

    pub fn exit_code(&self) -> u8 {
        match self.status {
            Status::Completed => 0,
            Status::Failed => 1,
            Status::Invalid => 2,
            Status::Interrupted => {
                128 + self.failure.as_ref().and_then(|failure| failure.signal).unwrap_or(2) as u8
            }
        }
    }
}
