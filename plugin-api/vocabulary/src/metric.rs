//! The built-in metrics' arguments, under torchmetrics' and MONAI's names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Goal, Invalid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MetricKind {
    Mae(Mae),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mae {}

impl MetricKind {
    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// `None` for what isn't one number with a better direction: the confusion matrix.
    pub fn goal(&self) -> Option<Goal> {
        Some(Goal::Min)
    }

    /// Whether it compares values in the target's units, which `normalize_target` must undo first.
    pub fn is_regression(&self) -> bool {
        true
    }
}
