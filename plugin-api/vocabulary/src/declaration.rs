//! What a plugin says about itself when it is constructed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DataDescription, EventKind, Phase};

/// Which direction of a metric is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Min,
    Max,
}

impl Goal {
    /// Whether `value` beats `best` by more than `margin`. What isn't finite never does.
    pub fn improves(self, value: f64, best: Option<f64>, margin: f64) -> bool {
        value.is_finite()
            && best.is_none_or(|best| match self {
                Self::Min => value < best - margin,
                Self::Max => value > best + margin,
            })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subscription {
    pub event: EventKind,
    /// Only in this phase; `None` is any.
    #[serde(default)]
    pub phase: Option<Phase>,
    /// Only when the event's `count` is a multiple of this.
    #[serde(default = "one")]
    pub every: u64,
}

fn one() -> u64 {
    1
}

impl Subscription {
    /// To every such event, in any phase.
    #[doc(hidden)]
    pub fn new(event: EventKind) -> Self {
        Self { event, phase: None, every: 1 }
    }

    pub fn phase(&mut self, phase: Phase) -> &mut Self {
        self.phase = Some(phase);
        self
    }

    pub fn every(&mut self, every: u64) -> &mut Self {
        self.every = every;
        self
    }

    #[doc(hidden)]
    pub fn wants(&self, event: EventKind, phase: Option<Phase>, count: u64) -> bool {
        self.event == event
            && self.phase.is_none_or(|wanted| phase == Some(wanted))
            && count.is_multiple_of(self.every)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    pub subscriptions: Vec<Subscription>,
    /// The metrics that it records, each with its direction if it has one. A name that starts with
    /// a phase, as `valid.recall` does, is recorded in that phase; any other in all.
    pub metrics: BTreeMap<String, Option<Goal>>,
    /// The metrics that it depends on, as `phase.name`, by the key of the parameter naming them.
    pub follows: BTreeMap<String, Followed>,
    /// The per-sample fields that it wants in one place at the end of a phase.
    pub gather: BTreeMap<Phase, Vec<String>>,
    /// A dataset's number of samples.
    pub length: u64,
    /// Whether a dataset may be called ahead of time, while the model runs on another thread.
    pub reads_ahead: bool,
    /// A dataset's task and classes. The fields are read off its first sample.
    pub data: DataDescription,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    pub metric: String,
    /// The plugin has no direction of its own for it, so the metric must have one.
    #[serde(default)]
    pub needs_goal: bool,
}
