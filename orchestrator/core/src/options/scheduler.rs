//! The schedulers' arguments, under PyTorch's names.

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Interval {
    Step,
    Epoch,
}

/// The keys that every scheduler takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pacing {
    /// Steps over which the rate rises to where the schedule starts.
    pub warmup: u64,
    pub interval: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerKind {
    Constant(Constant),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Constant {}

#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerOptions {
    pub pacing: Pacing,
    /// `None` is a warm-up alone.
    pub kind: Option<SchedulerKind>,
}

impl SchedulerOptions {
    pub fn validate(&self, _optimizer_has_momentum: bool) -> Result<(), Invalid> {
        Ok(())
    }
}
