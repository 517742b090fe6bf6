//! The update rules. Each does PyTorch's arithmetic on one [`Group`].

mod adam;
mod descent;
mod scaled;

use orchestrator_config::options::optimizer::OptimizerKind;
use orchestrator_torch_ext::{Result, foreach};
use tch::Tensor;

use crate::group::Group;

/// What a schedule can change between steps.
#[derive(Clone, Copy)]
pub struct Rates {
    pub lr: f64,
    /// Or the first beta.
    pub momentum: f64,
}

pub fn update(kind: &OptimizerKind, group: &Group, rates: Rates) -> Result<()> {
    match kind {
        OptimizerKind::Sgd(options) => descent::sgd(options, group, rates),
        OptimizerKind::Asgd(options) => descent::asgd(options, group, rates.lr),
        OptimizerKind::Rprop(options) => descent::rprop(options, group, rates.lr),
        OptimizerKind::Adam(options) => adam::adam(options, group, rates),
        OptimizerKind::AdamW(options) => adam::adamw(options, group, rates),
        OptimizerKind::Adamax(options) => adam::adamax(options, group, rates),
        OptimizerKind::NAdam(options) => adam::nadam(options, group, rates),
        OptimizerKind::RAdam(options) => adam::radam(options, group, rates),
        OptimizerKind::RmsProp(options) => scaled::rmsprop(options, group, rates),
        OptimizerKind::Adagrad(options) => scaled::adagrad(options, group, rates.lr),
        OptimizerKind::Adadelta(options) => scaled::adadelta(options, group, rates.lr),
    }
}

/// Turns the gradients into those of what is minimised, with its L2 penalty.
fn adjust_gradients(group: &Group, maximize: bool, weight_decay: f64) -> Result<()> {
    if maximize {
        foreach::mul(&group.gradients, -1.0)?;
    }
    if weight_decay != 0.0 {
        foreach::add(&group.gradients, &group.parameters, weight_decay)?;
    }
    Ok(())
}

/// Moves running means of squares towards the squares of `values`.
fn average_squares(means: &[&Tensor], values: &[&Tensor], decay: f64) -> Result<()> {
    foreach::mul(means, decay)?;
    foreach::addcmul(means, values, values, 1.0 - decay)
}

/// Turns means of squares into the divisors of an update: `sqrt(squares) + eps`.
fn divisors(squares: Vec<&Tensor>, eps: f64) -> Result<Vec<&Tensor>> {
    foreach::sqrt(&squares)?;
    foreach::add_number(&squares, eps)?;
    Ok(squares)
}
