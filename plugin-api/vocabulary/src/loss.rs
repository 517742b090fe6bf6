//! The built-in losses' arguments, under PyTorch's names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, Task};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossKind {
    Mse(Mse),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mse {}

impl LossKind {
    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// How a file's targets are read when the experiment doesn't say.
    pub fn implied_task(&self) -> Option<Task> {
        Some(Task::Regression)
    }
}
