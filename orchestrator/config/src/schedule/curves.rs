//! PyTorch's schedulers in closed form.

use std::f64::consts::PI;

use super::{Plateau, Schedule, Setting};
use crate::options::scheduler::{Anneal, Cyclic, CyclicMode, OneCycle, SchedulerKind};

impl Schedule {
    pub(super) fn curve(&self, kind: &SchedulerKind, tick: u64, plateau: &Plateau) -> Setting {
        let base = self.base_lr;
        let progress = |length: Option<u64>| tick as f64 / length.unwrap_or(self.span) as f64;
        let decayed = |gamma: f64, times: u64| base * gamma.powf(times as f64);
        let lr = match kind {
            SchedulerKind::Step(o) => decayed(o.gamma, tick / o.step_size),
            SchedulerKind::MultiStep(o) => {
                decayed(o.gamma, o.milestones.iter().filter(|&&at| at <= tick).count() as u64)
            }
            SchedulerKind::Exponential(o) => decayed(o.gamma, tick),
            SchedulerKind::Linear(o) => {
                base * line(o.start_factor, o.end_factor, progress(o.total_iters).min(1.0))
            }
            SchedulerKind::Constant(o) if progress(o.total_iters) < 1.0 => base * o.factor,
            SchedulerKind::Constant(_) => base,
            SchedulerKind::Polynomial(o) => {
                base * (1.0 - progress(o.total_iters).min(1.0)).powf(o.power)
            }
            SchedulerKind::CosineAnnealing(o) => cosine(base, o.eta_min, progress(o.t_max)),
            SchedulerKind::CosineAnnealingWarmRestarts(o) => {
                cosine(base, o.eta_min, since_restart(tick, o.t_0.unwrap_or(self.span), o.t_mult))
            }
            SchedulerKind::ReduceOnPlateau(o) => plateau.lr(o, base),
            SchedulerKind::Cyclic(o) => return cyclic(o, tick),
            SchedulerKind::OneCycle(o) => return one_cycle(o, tick, self.span),
        };
        Setting { lr, momentum: None }
    }
}

fn line(from: f64, to: f64, progress: f64) -> f64 {
    from + (to - from) * progress
}

fn cosine(from: f64, to: f64, progress: f64) -> f64 {
    to + (from - to) * (1.0 + (PI * progress).cos()) / 2.0
}

/// How far `tick` is through its period, when each period is `growth` times the one before.
fn since_restart(mut tick: u64, mut period: u64, growth: u64) -> f64 {
    while growth > 1 && tick >= period {
        tick -= period;
        period = period.saturating_mul(growth);
    }
    (tick % period) as f64 / period as f64
}

fn cyclic(options: &Cyclic, tick: u64) -> Setting {
    let up = options.step_size_up;
    let down = options.step_size_down.unwrap_or(up);
    let period = up.saturating_add(down);
    let (cycles, within) = (tick / period, tick % period);
    let triangle = if within <= up {
        within as f64 / up as f64
    } else {
        (period - within) as f64 / down as f64
    };
    let amplitude = match options.mode {
        CyclicMode::Triangular => 1.0,
        CyclicMode::Triangular2 => 0.5f64.powf(cycles as f64),
        CyclicMode::ExpRange => options.gamma.powf(tick as f64),
    };
    let height = triangle * amplitude;
    let momentum = line(options.max_momentum, options.base_momentum, height);
    Setting {
        lr: line(options.base_lr, options.max_lr, height),
        momentum: options.cycle_momentum.then_some(momentum),
    }
}

/// A place where a one-cycle schedule changes direction.
#[derive(Clone, Copy)]
struct Turn {
    tick: f64,
    lr: f64,
    momentum: f64,
}

fn one_cycle(options: &OneCycle, tick: u64, length: u64) -> Setting {
    let (tick, last) = (tick.min(length - 1) as f64, (length - 1) as f64);
    let rise = options.pct_start * length as f64 - 1.0;
    let initial_lr = options.max_lr / options.div_factor;
    let start = Turn { tick: 0.0, lr: initial_lr, momentum: options.max_momentum };
    let peak = Turn { tick: rise, lr: options.max_lr, momentum: options.base_momentum };
    let back = if options.three_phase { Turn { tick: 2.0 * rise, ..start } } else { peak };
    let end = Turn { tick: last, lr: initial_lr / options.final_div_factor, ..start };

    let phases = [(start, peak), (peak, back)];
    let (from, to) = phases.into_iter().find(|(_, to)| tick <= to.tick).unwrap_or((back, end));
    // In a very short run a phase can have no length, where PyTorch divides by zero.
    let progress =
        if to.tick > from.tick { (tick - from.tick) / (to.tick - from.tick) } else { 1.0 };
    let anneal = match options.anneal_strategy {
        Anneal::Cos => cosine,
        Anneal::Linear => line,
    };
    Setting {
        lr: anneal(from.lr, to.lr, progress),
        momentum: options.cycle_momentum.then(|| anneal(from.momentum, to.momentum, progress)),
    }
}
