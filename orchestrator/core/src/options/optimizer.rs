//! The built-in optimizers' arguments, under PyTorch's names.

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OptimizerKind {
    Sgd(Sgd),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sgd {
    pub lr: f64,
}

impl OptimizerKind {
    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    pub fn lr(&self) -> f64 {
        let Self::Sgd(sgd) = self;
        sgd.lr
    }

    /// Whether a schedule can cycle its momentum (or its first beta).
    pub fn has_momentum(&self) -> bool {
        true
    }
}
