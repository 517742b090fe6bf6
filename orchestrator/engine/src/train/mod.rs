//! The loop. It runs one task after another, and commits each: whatever ends it, the last commit is
//! a state from which it can go on to the same bits.

mod clock;
mod draft;
mod evaluate;
mod footprint;
mod gather;
mod phases;
mod plan;
mod profile;
mod reduce;
mod replay;
mod start;
mod step;
#[cfg(test)]
mod tests;

use std::time::Instant;

use orchestrator_config::experiment::Experiment;
use orchestrator_profiler::during;
use orchestrator_protocol::message::{Job, Summary};
use orchestrator_protocol::status::Cell;
use orchestrator_store::progress::Task;
use orchestrator_vocabulary::{EventKind, Subscription};

use crate::input::Input;
use crate::measure::Measurer;
use crate::optimize::Optimizers;
use crate::parts::{GradientSync, Reporter, Result, Stop};
use crate::plugins::Plugins;
use crate::state::State;
use clock::Clock;
pub use footprint::Footprint;
use plan::LoopPlan;
use profile::Profile;
use replay::Findings;
pub use start::Setup;

pub struct Trainer<'a> {
    experiment: &'a Experiment,
    plan: LoopPlan,
    state: State<'a>,
    input: Input<'a>,
    plugins: Plugins<'a>,
    measurer: Measurer,
    optimizers: Optimizers<'a>,
    sync: &'a dyn GradientSync,
    reporter: &'a dyn Reporter,
    clock: Clock,
    profile: Profile,
    has_other_nodes: bool,
    has_drifted: bool,
    /// Only in the step that a replay is about.
    findings: Option<Findings>,
    pub footprint: Footprint,
}

impl Trainer<'_> {
    /// `watched` are the events that background handlers want.
    pub fn run(&mut self, job: &Job, watched: Vec<Subscription>) -> Result<Summary> {
        (self.plugins.watched, self.clock) = (watched, Clock::start(self.experiment, job));
        if matches!(job, Job::Check { .. }) {
            return Ok(Summary::default());
        }
        // Waits while loading are none of the loop's.
        [Cell::DataNanos, Cell::SyncNanos]
            .into_iter()
            .for_each(|it| self.reporter.status().set(it, 0));
        if matches!(job, Job::Train { profile: true, .. }) {
            self.profile =
                Profile::of(self.state.progress.position.step..self.plan.length.total_steps);
        }
        self.plugins.announce_now(&mut self.state, EventKind::RunStart)?;
        let summary = match job {
            Job::Evaluate { split, .. } => self.evaluate_alone(split)?,
            Job::Predict { split, rows, .. } => self.predict(split, rows)?,
            Job::Replay { step, findings, .. } => self.replay(*step, findings)?,
            _ => {
                self.train()?;
                self.profile_before(None);
                self.warn_if_diverged();
                self.state.is_sealed = true;
                self.test()?
            }
        };
        self.stop_if_interrupted()?;
        self.plugins.announce_now(&mut self.state, EventKind::RunEnd)?;
        self.plugins.destroy(&self.state)?;
        self.optimizers.destroy()?;
        std::mem::take(&mut self.input.data.splits)
            .into_values()
            .try_for_each(|split| split.destroy())?;
        Ok(summary)
    }

    fn train(&mut self) -> Result<()> {
        let mut last_is_saved = false;
        loop {
            self.perform_pending()?;
            self.state.saver.check()?;
            self.stop_if_interrupted()?;
            let task = match self.plan.next_task(&self.state.progress) {
                Some(task) => task,
                None if last_is_saved => return Ok(()),
                None => {
                    last_is_saved = true;
                    Task::Save
                }
            };
            self.perform(task)?;
        }
    }

    fn perform_pending(&mut self) -> Result<()> {
        while let Some(task) = self.state.progress.pending.pop_front() {
            self.perform(task)?;
        }
        Ok(())
    }

    /// Each task commits at its end, and may leave others pending.
    fn perform(&mut self, task: Task) -> Result<()> {
        self.profile_before(Some(&task));
        let (state, start) = (&mut self.state, Instant::now());
        let is_training =
            state.progress.position.training && !matches!(task, Task::Validate | Task::Save);
        match task {
            Task::OpenEpoch => self.open_epoch(),
            Task::Step => during(c"step", || self.step()),
            Task::LogStep => self.log_step(),
            Task::CloseTraining => self.close_training(),
            Task::Validate => self.validate(),
            Task::Announce { event, phase } => {
                during(c"handlers", || self.plugins.announce(state, event, phase))
            }
            Task::Tell { event, phase, only } => {
                self.plugins.tell(state, event, phase, only.as_deref())
            }
            Task::Score(phase) => self.score(phase),
            Task::Save => during(c"save", || self.save()),
        }?;
        if is_training {
            self.reporter.status().add_time(Cell::TrainNanos, start);
        }
        Ok(())
    }

    fn stop_if_interrupted(&self) -> Result<()> {
        if self.sync.is_interrupted() { Err(Stop::Interrupted) } else { Ok(()) }
    }
}
