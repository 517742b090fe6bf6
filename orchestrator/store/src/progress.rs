//! All of a run's state that isn't a tensor. It is the same on every rank at every commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use orchestrator_vocabulary::{EventKind, Phase};
use serde::{Deserialize, Serialize};

use crate::metrics_log::LogPosition;
use crate::number::Metrics;
use crate::result::StopReason;
use crate::sums::MetricSums;
use orchestrator_config::schedule::Plateau;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Counts commits, and so tells which of two states is newer.
    pub commit: u64,
    pub position: Position,
    /// What comes before the loop plans anything further.
    #[serde(rename = "agenda")]
    pub pending: VecDeque<Task>,
    /// The metrics of the step or phase that the pending events are about.
    #[serde(with = "crate::packed")]
    pub current: Arc<Metrics>,
    /// This epoch's training so far.
    pub running: Arc<MetricSums>,
    /// Each phase's latest metrics.
    #[serde(with = "crate::packed")]
    pub scores: Arc<BTreeMap<Phase, Metrics>>,
    pub best: Option<Arc<Best>>,
    /// Of the first step, to tell whether training has diverged.
    pub first_loss: Option<f64>,
    pub save_due: bool,
    pub stop: Option<StopReason>,
    /// The dotted key of the plugin that asked for the stop, if one did.
    pub stopped_by: Option<String>,
    pub frozen_stages: BTreeSet<String>,
    pub schedules: BTreeMap<String, SchedulerState>,
    pub loss_scale: LossScale,
    /// The model's and each handler's own state, by the dotted key of its table.
    pub plugins: BTreeMap<String, Arc<str>>,
    #[serde(rename = "journal")]
    pub metrics_log: LogPosition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The steps completed.
    pub step: u64,
    /// The epoch last begun.
    pub epoch: u64,
    /// How far into this epoch's order training has come.
    pub samples: u64,
    /// Whether this epoch's training phase has started and not ended.
    pub training: bool,
    /// The step that was last validated.
    pub validated: Option<u64>,
}

/// A unit of the loop: it is committed whole, or redone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    OpenEpoch,
    Step,
    LogStep,
    CloseTraining,
    Validate,
    /// Gives an event to the model, and then to the handlers.
    Announce {
        event: EventKind,
        phase: Option<Phase>,
    },
    /// Gives an event to the handlers: all that want it, or only those that failed at it.
    Tell {
        event: EventKind,
        phase: Option<Phase>,
        only: Option<Vec<String>>,
    },
    /// Takes a phase's final metrics into the log, the best checkpoint and the schedules.
    Score(Phase),
    Save,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Best {
    pub step: u64,
    pub value: f64,
    /// The valid metrics of the same weights, if they were validated.
    #[serde(default, with = "crate::packed")]
    pub valid: Option<Metrics>,
    /// Its score was taken only because `max_time` ran out. It counts until the run is next
    /// scored, and then gives way to `replaces`, so that a run in instalments ends as an
    /// unbroken one does.
    pub is_interim: bool,
    pub replaces: Option<Arc<Best>>,
}

impl Best {
    /// The steps whose checkpoints must be kept for it.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        [self.step].into_iter().chain(self.replaces.as_ref().map(|earlier| earlier.step))
    }
}

/// What an optimizer's rate depends on beside the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerState {
    pub plateau: Plateau,
    /// Set by a handler, in place of the schedule.
    pub rate: Option<f64>,
    /// Steps whose update was skipped; they don't move the schedule.
    pub skipped: u64,
}

/// fp16's dynamic loss scale, with the constants of PyTorch's `GradScaler`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossScale {
    pub scale: f64,
    pub good_steps: u64,
}

impl Default for LossScale {
    fn default() -> Self {
        Self { scale: 65536.0, good_steps: 0 }
    }
}

impl LossScale {
    const GROWTH_INTERVAL: u64 = 2000;

    #[must_use]
    pub fn after(self, overflowed: bool) -> Self {
        let grown = self.scale * 2.0;
        match (overflowed, self.good_steps + 1) {
            (true, _) => Self { scale: self.scale / 2.0, good_steps: 0 },
            (false, Self::GROWTH_INTERVAL) if grown <= f32::MAX.into() => {
                Self { scale: grown, good_steps: 0 }
            }
            (false, good_steps) => Self { good_steps: good_steps % Self::GROWTH_INTERVAL, ..self },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_scale_halves_on_overflow_and_doubles_after_2000_good_steps() {
        let halved = LossScale::default().after(false).after(true);
        let after = |steps| (0..steps).fold(halved, |scale, _| scale.after(false)).scale;
        assert_eq!(
            [after(0), after(1999), after(2000), after(4000)],
            [32768.0, 32768.0, 65536.0, 131072.0]
        );
    }
}
