//! Each optimizer's rate, as a function of the run's progress.

use std::collections::BTreeMap;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::scheduler::Interval;
use orchestrator_config::options::units::Period;
use orchestrator_config::schedule::{RunLength, Schedule, Setting};
use orchestrator_store::progress::{Progress, SchedulerState};

use crate::parts::{Reporter, Result, Stop};

/// The name of an optimizer that the model brings with it.
pub const MODEL_OPTIMIZER: &str = "model";

/// By the optimizers' names.
#[derive(Default)]
pub struct Schedules(BTreeMap<String, Rate>);

#[derive(Default)]
struct Rate {
    /// The steps that pass before its first. Its schedule counts from there.
    start: u64,
    base: f64,
    schedule: Option<Schedule>,
    is_by_step: bool,
}

impl Schedules {
    pub fn new<'a>(
        experiment: &Experiment,
        optimizers: impl Iterator<Item = &'a str>,
        length: RunLength,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let (training, mut rates) = (&experiment.training, BTreeMap::new());
        for name in optimizers {
            let Some(options) = experiment.optimizers.get(name) else {
                // It tells its rate with its state.
                rates.insert(name.into(), Rate::default());
                continue;
            };
            let (key, base) = (format!("optimizers.{name}.scheduler"), options.rule.lr());
            let start = match options.start {
                Some(Period::Epochs(epochs)) => epochs.saturating_mul(length.steps_per_epoch),
                Some(Period::Steps(steps)) => steps,
                _ => 0,
            };
            // A run with `max_batches` is short on purpose.
            let is_short = training.max_batches.is_some();
            if start > 0 && start >= length.total_steps && !is_short {
                let steps = length.total_steps;
                reporter.warn_for_all(format!(
                    "optimizers.{name} would start after step {start}, but the run has only {steps}"
                ));
            }
            let length =
                RunLength { total_steps: length.total_steps.saturating_sub(start), ..length };
            let scheduler = options.scheduler.as_ref();
            if scheduler.is_some_and(|each| each.follows_run_length())
                && training.epochs.or(training.max_steps).is_none()
            {
                let message =
                    "needs the run's length: set `training.epochs` or `training.max_steps`";
                return Err(Stop::invalid(key, message));
            }
            let schedule = scheduler.map(|each| Schedule::new(each, base, length)).transpose();
            let schedule = schedule.map_err(|invalid| invalid.within(&key))?;
            let doubt = schedule.as_ref().and_then(|schedule| schedule.doubt(length.total_steps));
            if let Some(doubt) = doubt.filter(|_| !is_short) {
                reporter.warn_for_all(format!("{key}: {doubt}"));
            }
            let is_by_step = scheduler
                .is_some_and(|each| each.interval(length.limited_by_max_steps) == Interval::Step);
            rates.insert(name.into(), Rate { start, base, schedule, is_by_step });
        }
        Ok(Self(rates))
    }

    /// How many steps pass before that optimizer's first.
    pub fn start(&self, optimizer: &str) -> u64 {
        self.0[optimizer].start
    }

    /// What that optimizer would use for the next step.
    pub fn setting(&self, optimizer: &str, progress: &Progress) -> Setting {
        let (rate, fresh) = (&self.0[optimizer], SchedulerState::default());
        let state = progress.schedules.get(optimizer).unwrap_or(&fresh);
        let idle = rate.start.saturating_add(if rate.is_by_step { state.skipped } else { 0 });
        let updates = progress.position.step.saturating_sub(idle);
        let planned = rate.schedule.as_ref().map(|schedule| schedule.at(updates, &state.plateau));
        let planned = planned.unwrap_or(Setting { lr: rate.base, momentum: None });
        Setting { lr: state.rate.unwrap_or(planned.lr), ..planned }
    }

    pub fn rates(&self, progress: &Progress) -> BTreeMap<String, f64> {
        self.0.keys().map(|name| (name.clone(), self.setting(name, progress).lr)).collect()
    }

    /// Those that follow a metric: each with its optimizer's name, and that metric's.
    pub fn followers<'a>(
        &'a self,
        objective: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Schedule, &'a str)> {
        self.0.iter().filter_map(move |(name, rate)| {
            let schedule = rate.schedule.as_ref()?;
            Some((name, schedule, schedule.follows()?.unwrap_or(objective)))
        })
    }
}
