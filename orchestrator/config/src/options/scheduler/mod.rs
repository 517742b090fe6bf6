//! The schedulers' arguments, under PyTorch's names.

mod arguments;

pub use arguments::{
    Anneal, Constant, CosineAnnealing, CosineAnnealingWarmRestarts, Cyclic, CyclicMode,
    Exponential, Linear, MultiStep, OneCycle, Polynomial, ReduceOnPlateau, Step, ThresholdMode,
};
use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::optimizer::{below_one, not_negative, share};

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
    Step(Step),
    MultiStep(MultiStep),
    Exponential(Exponential),
    Linear(Linear),
    Constant(Constant),
    Polynomial(Polynomial),
    CosineAnnealing(CosineAnnealing),
    CosineAnnealingWarmRestarts(CosineAnnealingWarmRestarts),
    Cyclic(Cyclic),
    OneCycle(OneCycle),
    ReduceOnPlateau(ReduceOnPlateau),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerOptions {
    pub pacing: Pacing,
    /// `None` is a warm-up alone.
    pub kind: Option<SchedulerKind>,
}

impl SchedulerOptions {
    /// Refuses what PyTorch refuses, and what would make a rate negative or not finite.
    pub fn validate(&self, optimizer_has_momentum: bool) -> Result<(), Invalid> {
        let Some(kind) = &self.kind else {
            return Invalid::unless(
                self.pacing.warmup > 0,
                "",
                "needs a `type`, a `warmup` or both",
            );
        };
        kind.validate()?;
        Invalid::unless(
            optimizer_has_momentum || !self.sets_momentum(),
            "cycle_momentum",
            "this optimizer has no momentum to cycle: set `cycle_momentum = false`",
        )
    }

    /// What the schedule's lengths count, in a run that `max_steps` does or doesn't limit.
    pub fn interval(&self, limited_by_max_steps: bool) -> Interval {
        let by_step = self.is_cycle() || self.pacing.warmup > 0 || limited_by_max_steps;
        self.pacing.interval.unwrap_or(if by_step { Interval::Step } else { Interval::Epoch })
    }

    /// Whether it sets every rate itself, whatever the optimizer's `lr`.
    pub fn ignores_base_lr(&self) -> bool {
        self.is_cycle()
    }

    /// Whether a longer or shorter run stretches it.
    pub fn follows_run_length(&self) -> bool {
        match &self.kind {
            Some(SchedulerKind::Linear(o)) => o.total_iters.is_none(),
            Some(SchedulerKind::Constant(o)) => o.total_iters.is_none(),
            Some(SchedulerKind::Polynomial(o)) => o.total_iters.is_none(),
            Some(SchedulerKind::CosineAnnealing(o)) => o.t_max.is_none(),
            Some(SchedulerKind::CosineAnnealingWarmRestarts(o)) => o.t_0.is_none(),
            Some(SchedulerKind::OneCycle(o)) => o.total_steps.is_none() && o.epochs.is_none(),
            _ => false,
        }
    }

    /// Whether it overrides the optimizer's momentum or first beta.
    pub fn sets_momentum(&self) -> bool {
        match &self.kind {
            Some(SchedulerKind::Cyclic(o)) => o.cycle_momentum,
            Some(SchedulerKind::OneCycle(o)) => o.cycle_momentum,
            _ => false,
        }
    }

    fn is_cycle(&self) -> bool {
        matches!(self.kind, Some(SchedulerKind::Cyclic(_) | SchedulerKind::OneCycle(_)))
    }
}

impl SchedulerKind {
    fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::Step(o) => {
                length("step_size", o.step_size)?;
                not_negative("gamma", o.gamma)
            }
            Self::MultiStep(o) => not_negative("gamma", o.gamma),
            Self::Exponential(o) => not_negative("gamma", o.gamma),
            Self::Linear(o) => {
                positive("start_factor", o.start_factor)?;
                share("start_factor", o.start_factor)?;
                share("end_factor", o.end_factor)?;
                length("total_iters", o.total_iters)
            }
            Self::Constant(o) => {
                share("factor", o.factor)?;
                length("total_iters", o.total_iters)
            }
            Self::Polynomial(o) => {
                not_negative("power", o.power)?;
                length("total_iters", o.total_iters)
            }
            Self::CosineAnnealing(o) => {
                length("T_max", o.t_max)?;
                not_negative("eta_min", o.eta_min)
            }
            Self::CosineAnnealingWarmRestarts(o) => {
                length("T_0", o.t_0)?;
                length("T_mult", o.t_mult)?;
                not_negative("eta_min", o.eta_min)
            }
            Self::Cyclic(o) => {
                not_negative("base_lr", o.base_lr)?;
                not_negative("max_lr", o.max_lr)?;
                length("step_size_up", o.step_size_up)?;
                not_negative("gamma", o.gamma)?;
                below_one("base_momentum", o.base_momentum)?;
                below_one("max_momentum", o.max_momentum)
            }
            Self::OneCycle(o) => {
                not_negative("max_lr", o.max_lr)?;
                length("total_steps", o.total_steps)?;
                length("epochs", o.epochs)?;
                length("steps_per_epoch", o.steps_per_epoch)?;
                let paired = o.steps_per_epoch.is_none() || o.epochs.or(o.total_steps).is_some();
                Invalid::unless(paired, "steps_per_epoch", "needs `epochs` beside it")?;
                share("pct_start", o.pct_start)?;
                positive("div_factor", o.div_factor)?;
                positive("final_div_factor", o.final_div_factor)?;
                below_one("base_momentum", o.base_momentum)?;
                below_one("max_momentum", o.max_momentum)
            }
            Self::ReduceOnPlateau(o) => {
                below_one("factor", o.factor)?;
                not_negative("threshold", o.threshold)?;
                not_negative("min_lr", o.min_lr)?;
                not_negative("eps", o.eps)
            }
        }
    }
}

fn length(key: &str, count: impl Into<Option<u64>>) -> Result<(), Invalid> {
    Invalid::unless(count.into() != Some(0), key, "must be 1 or more")
}

fn positive(key: &str, value: f64) -> Result<(), Invalid> {
    not_negative(key, value)?;
    Invalid::unless(value > 0.0, key, "must be more than 0")
}
