//! The learning rate as a function of completed steps, so that a resumed run needs no replay.

mod curves;
mod plateau;

use orchestrator_vocabulary::{Goal, Invalid};
pub use plateau::Plateau;

use crate::options::scheduler::{
    Interval, Linear, ReduceOnPlateau, SchedulerKind, SchedulerOptions,
};

/// The steps of a run that only `max_time` ends.
pub const ENDLESS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunLength {
    pub steps_per_epoch: u64,
    pub total_steps: u64,
    pub limited_by_max_steps: bool,
}

/// What an optimizer uses for one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub lr: f64,
    /// `None` leaves the optimizer its own.
    pub momentum: Option<f64>,
}

/// A tick is one call of PyTorch's `scheduler.step()`: a step or an epoch, counted from the end of
/// the warm-up.
#[derive(Clone, Debug)]
pub struct Schedule {
    kind: Option<SchedulerKind>,
    base_lr: f64,
    warmup: u64,
    steps_per_tick: u64,
    /// The ticks of the run, or of a one-cycle schedule that states its own.
    span: u64,
}

impl Schedule {
    pub fn new(
        options: &SchedulerOptions,
        base_lr: f64,
        length: RunLength,
    ) -> Result<Self, Invalid> {
        options.validate(true)?;
        let steps_per_epoch = length.steps_per_epoch.max(1);
        let (steps_per_tick, unit) = match options.interval(length.limited_by_max_steps) {
            Interval::Step => (1, "steps"),
            Interval::Epoch => (steps_per_epoch, "epochs"),
        };
        let warmup = options.pacing.warmup;
        let ticks = length.total_steps.div_ceil(steps_per_tick);
        let mut span = ticks.saturating_sub(warmup / steps_per_tick).max(1);

        if let Some(SchedulerKind::OneCycle(cycle)) = &options.kind {
            let per_epoch = cycle.steps_per_epoch.unwrap_or(steps_per_epoch / steps_per_tick);
            let (key, stated) = match (cycle.total_steps, cycle.epochs) {
                (None, Some(epochs)) => ("epochs", epochs.saturating_mul(per_epoch)),
                (total_steps, _) => ("total_steps", total_steps.unwrap_or(span)),
            };
            let message = format!(
                "the cycle ends after {stated} {unit}, but the run needs {span}; leave `{key}` \
                 out to fit the cycle to the run"
            );
            Invalid::unless(stated >= span, key, message)?;
            span = stated;
        }
        Ok(Self { kind: options.kind.clone(), base_lr, warmup, steps_per_tick, span })
    }

    /// What is probably not meant, in a run of that many steps.
    pub fn doubt(&self, total_steps: u64) -> Option<String> {
        match &self.kind {
            _ if self.warmup > 0 && self.warmup >= total_steps => Some(format!(
                "the `warmup` of {} steps outlasts the run's {total_steps}, so the rate only rises",
                self.warmup
            )),
            Some(SchedulerKind::Linear(line))
                if line.total_iters.is_none()
                    && line.start_factor < line.end_factor
                    && (self.warmup > 0 || *line == Linear::default()) =>
            {
                Some(
                    "`linear` is PyTorch's LinearLR, and here the rate rises until the last step; \
                     for a decay to zero, set `start_factor = 1` and `end_factor = 0`"
                        .into(),
                )
            }
            _ => None,
        }
    }

    /// The setting for the step that follows `completed_steps`.
    pub fn at(&self, completed_steps: u64, plateau: &Plateau) -> Setting {
        // Divided apart, so that a schedule by epochs moves at the ends of the run's own.
        let [now, start] = [completed_steps, self.warmup].map(|steps| steps / self.steps_per_tick);
        let mut setting = match &self.kind {
            Some(kind) => self.curve(kind, now.saturating_sub(start), plateau),
            None => Setting { lr: self.base_lr, momentum: None },
        };
        if completed_steps < self.warmup {
            setting.lr *= (completed_steps + 1) as f64 / self.warmup as f64;
        }
        setting
    }

    /// Takes in one validation of the metric that it [follows](Self::follows), whose own direction
    /// is `goal`. A value that isn't finite is no improvement.
    pub fn observe(&self, plateau: &mut Plateau, value: f64, goal: Goal) {
        if let Some(options) = self.on_plateau() {
            plateau.observe(options, self.base_lr, value, options.mode.unwrap_or(goal));
        }
    }

    /// `Some` if it reacts to validations: the metric that it names, or `None` for the objective.
    pub fn follows(&self) -> Option<Option<&str>> {
        self.on_plateau().map(|options| options.metric.as_deref())
    }

    /// The direction that it was told to follow, which serves for a metric that has none.
    pub fn mode(&self) -> Option<Goal> {
        self.on_plateau()?.mode
    }

    fn on_plateau(&self) -> Option<&ReduceOnPlateau> {
        match &self.kind {
            Some(SchedulerKind::ReduceOnPlateau(options)) => Some(options),
            _ => None,
        }
    }
}
