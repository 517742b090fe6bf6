//! Rules that divide the gradient by the root of its past squares.

use orchestrator_config::options::optimizer::{Adadelta, Adagrad, RmsProp};
use orchestrator_torch_ext::{Result, foreach};

use super::{Rates, adjust_gradients, average_squares, divisors};
use crate::group::Group;

pub fn rmsprop(options: &RmsProp, group: &Group, Rates { lr, momentum }: Rates) -> Result<()> {
    group.count_step()?;
    adjust_gradients(group, options.maximize, options.weight_decay)?;
    let squares = group.buffers("square_avg");
    average_squares(&squares, &group.gradients, options.alpha)?;
    let spread = group.copies(0, &squares)?;
    if options.centered {
        let means = group.buffers("grad_avg");
        foreach::lerp(&means, &group.gradients, 1.0 - options.alpha)?;
        foreach::addcmul(&spread, &means, &means, -1.0)?;
    }
    let divisors = divisors(spread, options.eps)?;
    if momentum == 0.0 {
        return foreach::addcdiv(&group.parameters, &group.gradients, &divisors, -lr);
    }
    let velocities = group.buffers("momentum_buffer");
    foreach::mul(&velocities, momentum)?;
    foreach::addcdiv(&velocities, &group.gradients, &divisors, 1.0)?;
    foreach::add(&group.parameters, &velocities, -lr)
}

pub fn adagrad(options: &Adagrad, group: &Group, lr: f64) -> Result<()> {
    let step = group.count_step()?;
    adjust_gradients(group, options.maximize, options.weight_decay)?;
    let sums = group.buffers("sum");
    foreach::addcmul(&sums, &group.gradients, &group.gradients, 1.0)?;
    let divisors = divisors(group.copies(0, &sums)?, options.eps)?;
    let rate = lr / (1.0 + (step - 1.0) * options.lr_decay);
    foreach::addcdiv(&group.parameters, &group.gradients, &divisors, -rate)
}

pub fn adadelta(options: &Adadelta, group: &Group, lr: f64) -> Result<()> {
    group.count_step()?;
    adjust_gradients(group, options.maximize, options.weight_decay)?;
    let (squares, past_moves) = (group.buffers("square_avg"), group.buffers("acc_delta"));
    average_squares(&squares, &group.gradients, options.rho)?;
    let (scales, divisors) = (group.copies(0, &past_moves)?, group.copies(1, &squares)?);
    for roots in [&scales, &divisors] {
        foreach::add_number(roots, options.eps)?;
        foreach::sqrt(roots)?;
    }
    foreach::div_each(&scales, &divisors)?;
    let moves = &group.gradients;
    foreach::mul_each(moves, &scales)?;
    average_squares(&past_moves, moves, options.rho)?;
    foreach::add(&group.parameters, moves, -lr)
}
