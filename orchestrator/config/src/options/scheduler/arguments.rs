//! Each scheduler's arguments, with PyTorch's defaults. A length that is `None` is the run's.

use orchestrator_vocabulary::Goal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// `torch.optim.lr_scheduler.StepLR`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub step_size: u64,
    #[serde(default = "ratio::<1, 10>")]
    pub gamma: f64,
}

/// `MultiStepLR`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MultiStep {
    pub milestones: Vec<u64>,
    #[serde(default = "ratio::<1, 10>")]
    pub gamma: f64,
}

/// `ExponentialLR`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exponential {
    pub gamma: f64,
}

/// `LinearLR`
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Linear {
    #[default(1.0 / 3.0)]
    pub start_factor: f64,
    #[default(1.0)]
    pub end_factor: f64,
    pub total_iters: Option<u64>,
}

/// `ConstantLR`
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Constant {
    #[default(1.0 / 3.0)]
    pub factor: f64,
    pub total_iters: Option<u64>,
}

/// `PolynomialLR`
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Polynomial {
    pub total_iters: Option<u64>,
    #[default(1.0)]
    pub power: f64,
}

/// `CosineAnnealingLR`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CosineAnnealing {
    #[serde(rename = "T_max", alias = "t_max")]
    pub t_max: Option<u64>,
    pub eta_min: f64,
}

/// `CosineAnnealingWarmRestarts`
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CosineAnnealingWarmRestarts {
    #[serde(rename = "T_0", alias = "t_0")]
    pub t_0: Option<u64>,
    #[serde(rename = "T_mult", alias = "t_mult")]
    #[default(1)]
    pub t_mult: u64,
    pub eta_min: f64,
}

/// `CyclicLR`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cyclic {
    pub base_lr: f64,
    pub max_lr: f64,
    #[serde(default = "count::<2000>")]
    pub step_size_up: u64,
    /// Default: `step_size_up`.
    pub step_size_down: Option<u64>,
    #[serde(default)]
    pub mode: CyclicMode,
    #[serde(default = "ratio::<1, 1>")]
    pub gamma: f64,
    #[serde(default = "yes")]
    pub cycle_momentum: bool,
    #[serde(default = "ratio::<8, 10>")]
    pub base_momentum: f64,
    #[serde(default = "ratio::<9, 10>")]
    pub max_momentum: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CyclicMode {
    #[default]
    Triangular,
    Triangular2,
    ExpRange,
}

/// `OneCycleLR`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneCycle {
    pub max_lr: f64,
    pub total_steps: Option<u64>,
    pub epochs: Option<u64>,
    pub steps_per_epoch: Option<u64>,
    #[serde(default = "ratio::<3, 10>")]
    pub pct_start: f64,
    #[serde(default)]
    pub anneal_strategy: Anneal,
    #[serde(default = "yes")]
    pub cycle_momentum: bool,
    #[serde(default = "ratio::<85, 100>")]
    pub base_momentum: f64,
    #[serde(default = "ratio::<95, 100>")]
    pub max_momentum: f64,
    #[serde(default = "ratio::<25, 1>")]
    pub div_factor: f64,
    #[serde(default = "ratio::<10_000, 1>")]
    pub final_div_factor: f64,
    #[serde(default)]
    pub three_phase: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Anneal {
    #[default]
    Cos,
    Linear,
}

/// `ReduceLROnPlateau`
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReduceOnPlateau {
    /// Such as `"valid.loss"`. Default: the objective.
    pub metric: Option<String>,
    /// Default: the metric's own direction.
    pub mode: Option<Goal>,
    #[default(0.1)]
    pub factor: f64,
    #[default(10)]
    pub patience: u64,
    #[default(1e-4)]
    pub threshold: f64,
    #[default(ThresholdMode::Rel)]
    pub threshold_mode: ThresholdMode,
    pub cooldown: u64,
    pub min_lr: f64,
    #[default(1e-8)]
    pub eps: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThresholdMode {
    Rel,
    Abs,
}

// serde takes a default only as a function.

fn ratio<const ABOVE: u32, const BELOW: u32>() -> f64 {
    f64::from(ABOVE) / f64::from(BELOW)
}

fn count<const COUNT: u64>() -> u64 {
    COUNT
}

fn yes() -> bool {
    true
}
