//! `[data]`: one split's settings, after the table's defaults are merged in.

use std::path::PathBuf;

use orchestrator_vocabulary::{Invalid, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A split that is read from files, or held out of `train`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SplitOptions {
    pub path: Option<PathBuf>,
    pub labels: Option<PathBuf>,
    pub task: Option<Task>,
    pub fraction: Option<f64>,
    pub split_seed: u64,
    pub limit: Option<u64>,
}

impl SplitOptions {
    /// The keys that hold paths, which are made absolute before this type is read.
    pub const PATH_KEYS: &[&str] = &["path", "labels"];
    /// The keys whose values are tables, and which therefore can't name a split.
    pub const TABLE_KEYS: &[&str] = &[];

    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }
}
