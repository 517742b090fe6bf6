//! What a plugin is told when it is constructed, beside its own parameters.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::DataDescription;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunContext {
    /// The name of the plugin's table: `early_stopping` for `[handlers.early_stopping]`.
    pub name: String,
    pub rank: u32,
    pub world_size: u32,
    pub seed: u64,
    /// The GPUs that this process may use, as CUDA device numbers; none on CPU.
    pub gpus: Vec<usize>,
    pub run_dir: PathBuf,
    /// The folder that the experiment's relative paths start from.
    pub base_dir: PathBuf,
    pub data: DataDescription,
    /// The metric that the run is judged by, as `phase.name`.
    pub objective: String,
    pub stages: Vec<String>,
    /// Each optimizer's learning rate as the experiment sets it.
    pub learning_rates: BTreeMap<String, f64>,
    /// The steps that the run will take unless it is stopped early.
    pub total_steps: u64,
    pub steps_per_epoch: u64,
    /// The experiment as resolved: the tables of the run folder's `experiment.toml`.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub experiment: serde_json::Value,
    /// The same, as that file's text.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub experiment_toml: String,
}
