//! Rules that keep no average of squared gradients.

use orchestrator_config::options::optimizer::{Asgd, Rprop, Sgd};
use orchestrator_torch_ext::fused::{self, SgdStep};
use orchestrator_torch_ext::{Result, foreach};

use super::{Rates, adjust_gradients};
use crate::group::Group;

pub fn sgd(options: &Sgd, group: &Group, Rates { lr, momentum }: Rates) -> Result<()> {
    let &Sgd { dampening, weight_decay, nesterov, maximize, .. } = options;
    // `step` counts only updates with momentum, since the first of those starts the buffer.
    let first = momentum != 0.0 && group.count_step()? == 1.0;
    let step = SgdStep { lr, momentum, dampening, weight_decay, nesterov, maximize, first };
    fused::sgd(&group.parameters, &group.gradients, &group.buffers("momentum_buffer"), &step)
}

pub fn asgd(options: &Asgd, group: &Group, lr: f64) -> Result<()> {
    let step = group.count_step()?;
    adjust_gradients(group, options.maximize, options.weight_decay)?;
    // Each update sets the rate of the next.
    let eta = if step == 1.0 { lr } else { group.number("eta") };
    foreach::mul(&group.parameters, 1.0 - options.lambd * eta)?;
    foreach::add(&group.parameters, &group.gradients, -eta)?;
    foreach::lerp(&group.buffers("ax"), &group.parameters, group.number("mu"))?;
    group.set_number("eta", lr / (1.0 + options.lambd * lr * step).powf(options.alpha))?;
    group.set_number("mu", 1.0 / (step - options.t0).max(1.0))
}

pub fn rprop(options: &Rprop, group: &Group, lr: f64) -> Result<()> {
    let ([shrink, grow], [least, most]) = (options.etas, options.step_sizes);
    let (previous, sizes) = (group.buffers("prev"), group.buffers("step_size"));
    if group.count_step()? == 1.0 {
        foreach::fill(&sizes, lr)?;
    }
    adjust_gradients(group, options.maximize, 0.0)?;

    // `previous` becomes -1 where the gradient has changed sign, and `kept` 1 where it hasn't.
    foreach::mul_each(&previous, &group.gradients)?;
    foreach::sign(&previous)?;
    let kept = group.copies(0, &previous)?;
    foreach::clamp(&kept, 0.0, 1.0)?;
    foreach::clamp(&previous, -1.0, 0.0)?;

    let factors = kept;
    foreach::mul(&factors, grow - 1.0)?;
    foreach::add(&factors, &previous, 1.0 - shrink)?;
    foreach::add_number(&factors, 1.0)?;
    foreach::mul_each(&sizes, &factors)?;
    foreach::clamp(&sizes, least, most)?;

    // An element whose gradient has changed sign rests for this update.
    foreach::add_number(&previous, 1.0)?;
    foreach::mul_each(&group.gradients, &previous)?;
    foreach::copy(&previous, &group.gradients)?;
    foreach::sign(&group.gradients)?;
    foreach::addcmul(&group.parameters, &group.gradients, &sizes, -1.0)
}
