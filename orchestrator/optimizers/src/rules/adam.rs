//! Adam and its variants.

use orchestrator_config::options::optimizer::{Adam, AdamW, Adamax, NAdam, RAdam};
use orchestrator_torch_ext::fused::{self, AdamStep};
use orchestrator_torch_ext::{Result, foreach};

use super::{Rates, adjust_gradients, average_squares, divisors};
use crate::group::Group;

pub fn adam(options: &Adam, group: &Group, Rates { lr, momentum: beta1 }: Rates) -> Result<()> {
    let &Adam { betas: [_, beta2], eps, weight_decay, maximize, .. } = options;
    let (step, decoupled) = (group.count_step()?, options.decoupled_weight_decay);
    let step = AdamStep { lr, beta1, beta2, eps, weight_decay, step, decoupled, maximize };
    let [means, squares, maxima] =
        ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"].map(|key| group.buffers(key));
    fused::adam(
        &group.parameters,
        &group.gradients,
        &means,
        &squares,
        &maxima,
        group.counter(),
        &step,
    )
}

pub fn adamw(options: &AdamW, group: &Group, rates: Rates) -> Result<()> {
    let &AdamW { lr, betas, eps, weight_decay, amsgrad, maximize } = options;
    let decoupled_weight_decay = true;
    let options = Adam { lr, betas, eps, weight_decay, amsgrad, maximize, decoupled_weight_decay };
    adam(&options, group, rates)
}

pub fn adamax(options: &Adamax, group: &Group, Rates { lr, momentum: beta1 }: Rates) -> Result<()> {
    let step = group.count_step()?;
    adjust_gradients(group, options.maximize, options.weight_decay)?;
    let (means, peaks) = (group.buffers("exp_avg"), group.buffers("exp_inf"));
    foreach::lerp(&means, &group.gradients, 1.0 - beta1)?;
    foreach::abs(&group.gradients)?;
    foreach::add_number(&group.gradients, options.eps)?;
    foreach::mul(&peaks, options.betas[1])?;
    foreach::maximum(&peaks, &group.gradients)?;
    foreach::addcdiv(&group.parameters, &means, &peaks, -lr / (1.0 - beta1.powf(step)))
}

pub fn nadam(options: &NAdam, group: &Group, Rates { lr, momentum: beta1 }: Rates) -> Result<()> {
    let &NAdam { betas: [_, beta2], weight_decay, decoupled_weight_decay, .. } = options;
    let step = group.count_step()?;
    let penalty = decay_weights(group, lr, weight_decay, decoupled_weight_decay)?;
    adjust_gradients(group, options.maximize, penalty)?;
    average_moments(group, beta1, beta2)?;

    let [mu, next_mu] = [step, step + 1.0]
        .map(|step| beta1 * (1.0 - 0.5 * 0.96f64.powf(step * options.momentum_decay)));
    let product = group.number("mu_product") * mu;
    group.set_number("mu_product", product)?;

    let squares = group.copies(0, &group.buffers("exp_avg_sq"))?;
    foreach::mul(&squares, 1.0 / (1.0 - beta2.powf(step)))?;
    let divisors = divisors(squares, options.eps)?;
    let (now, ahead) = ((1.0 - mu) / (1.0 - product), next_mu / (1.0 - product * next_mu));
    foreach::addcdiv(&group.parameters, &group.gradients, &divisors, -lr * now)?;
    foreach::addcdiv(&group.parameters, &group.buffers("exp_avg"), &divisors, -lr * ahead)
}

pub fn radam(options: &RAdam, group: &Group, Rates { lr, momentum: beta1 }: Rates) -> Result<()> {
    let &RAdam { betas: [_, beta2], weight_decay, decoupled_weight_decay, .. } = options;
    let step = group.count_step()?;
    let penalty = decay_weights(group, lr, weight_decay, decoupled_weight_decay)?;
    adjust_gradients(group, options.maximize, penalty)?;
    average_moments(group, beta1, beta2)?;

    let means = group.buffers("exp_avg");
    let rate = lr / (1.0 - beta1.powf(step));
    let correction = 1.0 - beta2.powf(step);
    // How many gradients the mean of squares is worth, in the limit and by now.
    let limit = 2.0 / (1.0 - beta2) - 1.0;
    let length = limit - 2.0 * step * beta2.powf(step) / correction;
    if length <= 5.0 {
        return foreach::add(&group.parameters, &means, -rate);
    }
    let trust = |length: f64| (length - 4.0) * (length - 2.0) / length;
    let rectified = rate * (correction * trust(length) / trust(limit)).sqrt();
    let divisors = divisors(group.copies(0, &group.buffers("exp_avg_sq"))?, options.eps)?;
    foreach::addcdiv(&group.parameters, &means, &divisors, -rectified)
}

/// Applies a decoupled weight decay, and returns what is left to go through the gradients.
fn decay_weights(group: &Group, lr: f64, weight_decay: f64, decoupled: bool) -> Result<f64> {
    if !decoupled || weight_decay == 0.0 {
        return Ok(weight_decay);
    }
    foreach::mul(&group.parameters, 1.0 - lr * weight_decay)?;
    Ok(0.0)
}

fn average_moments(group: &Group, beta1: f64, beta2: f64) -> Result<()> {
    foreach::lerp(&group.buffers("exp_avg"), &group.gradients, 1.0 - beta1)?;
    average_squares(&group.buffers("exp_avg_sq"), &group.gradients, beta2)
}
