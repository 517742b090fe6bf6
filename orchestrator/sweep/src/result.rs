//! The JSON that a sweep prints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_store::number::Metrics;
use orchestrator_store::result::SCHEMA;
use orchestrator_vocabulary::{Failure, Goal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SweepResult {
    pub schema: u32,
    pub status: SweepStatus,
    pub sweep_dir: Option<PathBuf>,
    pub objective: Option<Objective>,
    /// Among the completed trials; of equals, the first.
    pub best: Option<TrialResult>,
    pub trials: Vec<TrialResult>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SweepStatus {
    /// Only in `result.json`, while the sweep runs or after it was killed.
    Running,
    Completed,
    /// No trial completed, or the sweep's own files can't be written.
    Failed,
    Invalid,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Objective {
    pub metric: String,
    pub goal: Goal,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TrialResult {
    /// From 1.
    pub number: u32,
    pub params: BTreeMap<String, serde_json::Value>,
    pub status: TrialStatus,
    /// The best seen, by a completed trial or until one was pruned; the mean over its runs.
    pub objective: Option<f64>,
    /// The sample standard deviation of its runs' objectives, if it has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective_std: Option<f64>,
    /// In `result.json`, relative to the sweep's folder.
    pub run_dir: PathBuf,
    /// By split; the means over its runs.
    pub metrics: BTreeMap<String, Metrics>,
    /// Only with `[sweep.repeat]`: the sample standard deviation of each of `metrics`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub std: Option<BTreeMap<String, Metrics>>,
    /// Only with `[sweep.repeat]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RepeatResult>,
    pub failure: Option<Failure>,
}

/// One run of a repeated trial.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RepeatResult {
    /// Its values from `[sweep.repeat]`.
    pub params: BTreeMap<String, serde_json::Value>,
    pub status: TrialStatus,
    pub objective: Option<f64>,
    /// In `result.json`, relative to the sweep's folder.
    pub run_dir: PathBuf,
    /// By split.
    pub metrics: BTreeMap<String, Metrics>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrialStatus {
    /// Only of a repeated trial's run.
    Unstarted,
    Running,
    /// A resumed sweep continues it.
    Interrupted,
    Completed,
    Pruned,
    Failed,
}

impl TrialStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unstarted => "unstarted",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Completed => "completed",
            Self::Pruned => "pruned",
            Self::Failed => "failed",
        }
    }
}

impl SweepResult {
    /// A sweep that ended before its first trial.
    pub fn unstarted(status: SweepStatus, failure: Failure) -> Self {
        Self {
            schema: SCHEMA,
            status,
            sweep_dir: None,
            objective: None,
            best: None,
            trials: Vec::new(),
            failure: Some(failure),
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self.status {
            SweepStatus::Completed => 0,
            SweepStatus::Running | SweepStatus::Failed => 1,
            SweepStatus::Invalid => 2,
            SweepStatus::Interrupted => {
                128 + self.failure.as_ref().and_then(|failure| failure.signal).unwrap_or(2) as u8
            }
        }
    }
}
