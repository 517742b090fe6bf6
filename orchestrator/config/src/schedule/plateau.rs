//! Reduce-on-plateau, the one schedule that has state.

use orchestrator_vocabulary::Goal;
use serde::{Deserialize, Serialize};

use crate::options::scheduler::{ReduceOnPlateau, ThresholdMode};

/// It counts reductions instead of holding a rate, so a run can resume with another `lr`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plateau {
    /// The metric and direction that `best` belongs to.
    followed: Option<(Option<String>, Goal)>,
    /// Always finite.
    best: Option<f64>,
    bad_validations: u64,
    cooldown_left: u64,
    reductions: u64,
}

impl Plateau {
    pub(super) fn lr(&self, options: &ReduceOnPlateau, base_lr: f64) -> f64 {
        reduced(options, base_lr, self.reductions)
    }

    pub(super) fn observe(
        &mut self,
        options: &ReduceOnPlateau,
        base_lr: f64,
        value: f64,
        goal: Goal,
    ) {
        // A resumed run may follow another metric, of which the saved best says nothing.
        let followed = Some((options.metric.clone(), goal));
        if self.followed != followed {
            *self = Self { followed, reductions: self.reductions, ..Self::default() };
        }
        let margin = match options.threshold_mode {
            // Signed, as in PyTorch: against a negative best, a slightly worse value improves.
            ThresholdMode::Rel => options.threshold * self.best.unwrap_or(0.0),
            ThresholdMode::Abs => options.threshold,
        };
        if goal.improves(value, self.best, margin) {
            self.best = Some(value);
            self.bad_validations = 0;
        } else {
            self.bad_validations += 1;
        }
        if self.cooldown_left > 0 {
            self.cooldown_left -= 1;
            self.bad_validations = 0;
        }
        if self.bad_validations > options.patience {
            let next = reduced(options, base_lr, self.reductions + 1);
            if self.lr(options, base_lr) - next > options.eps {
                self.reductions += 1;
            }
            self.cooldown_left = options.cooldown;
            self.bad_validations = 0;
        }
    }
}

fn reduced(options: &ReduceOnPlateau, base_lr: f64, times: u64) -> f64 {
    (base_lr * options.factor.powf(times as f64)).max(options.min_lr.min(base_lr))
}
