//! The loop. It runs one task after another, and commits each: whatever ends it, the last commit is
//! a state from which it can go on to the same bits.

mod assemble;
mod batch;
mod classes;
mod evaluate;
mod events;
mod gather;
mod goals;
mod order;
mod phases;
mod plan;
mod restore;
mod step;
mod trial;
mod update;

use std::collections::BTreeMap;
use std::time::Instant;

use orchestrator_config::experiment::Experiment;
use orchestrator_protocol::message::{Job, Plan, Summary};
use orchestrator_protocol::status::Cell;
use orchestrator_store::progress::{Progress, Task};
use orchestrator_store::rows::RowLog;
use orchestrator_vocabulary::{EventKind, Goal, Subscription};
use order::Sampler;
use plan::Course;

use crate::data::Feed;
use crate::measure::Measurer;
use crate::optimize::Optimizers;
use crate::plugins::{Recorder, Subscribers};
use crate::process::Worker;
use crate::reduce::Group;
use crate::state::{Snapshotter, Weights};
use crate::stop::{Result, Stop};

pub struct Engine {
    pub plan: Plan,
    worker: &'static Worker,
    experiment: &'static Experiment,
    subscribers: &'static Subscribers,
    group: Group,
    feed: Feed,
    course: Course,
    weights: Weights,
    optimizers: Optimizers,
    measurer: Measurer,
    recorder: Recorder,
    snapshotter: Snapshotter,
    /// Each metric's direction, by `phase.name`.
    goals: BTreeMap<String, Goal>,
    /// The events that background handlers want.
    watched: Vec<Subscription>,

    /// Ahead of the vault's by the task in progress.
    progress: Progress,
    /// This epoch's training rows, likewise.
    rows: RowLog,
    sampler: Sampler,
    ahead: Option<batch::Ahead>,
    /// Nothing is committed any more: the test is redone rather than saved.
    is_sealed: bool,
    started: Instant,
    last_save: Instant,
}

impl Engine {
    pub fn run(&mut self, watched: Vec<Subscription>) -> Result<Summary> {
        (self.watched, self.started, self.last_save) = (watched, Instant::now(), Instant::now());
        let summary = match &self.worker.assignment.job {
            Job::Train { .. } => {
                self.announce_now(EventKind::RunStart)?;
                self.train()?;
                self.warn_if_diverged();
                self.is_sealed = true;
                self.test()?
            }
            Job::Evaluate { split, .. } => {
                self.announce_now(EventKind::RunStart)?;
                self.evaluate_alone(split)?
            }
            Job::Predict { split, rows, .. } => {
                self.announce_now(EventKind::RunStart)?;
                self.predict(split, rows)?
            }
            _ => return Ok(Summary::default()),
        };
        self.stop_if_interrupted()?;
        self.announce_now(EventKind::RunEnd)?;
        self.destroy_plugins()?;
        Ok(summary)
    }

    fn train(&mut self) -> Result<()> {
        let mut last_is_saved = false;
        loop {
            self.work_off_agenda()?;
            self.stop_if_interrupted()?;
            let task = match self.course.next_task(&self.progress) {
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

    fn work_off_agenda(&mut self) -> Result<()> {
        while let Some(task) = self.progress.pending.pop_front() {
            self.perform(task)?;
        }
        Ok(())
    }

    /// Each task commits at its end, and may put others on the agenda.
    fn perform(&mut self, task: Task) -> Result<()> {
        let is_training =
            self.progress.position.training && !matches!(task, Task::Validate | Task::Save);
        let start = Instant::now();
        match task {
            Task::OpenEpoch => self.open_epoch(),
            Task::Step => self.step(),
            Task::LogStep => self.log_step(),
            Task::CloseTraining => self.close_training(),
            Task::Validate => self.validate(),
            Task::Announce { event, phase } => self.announce(event, phase),
            Task::Tell { event, phase, only } => self.tell(event, phase, only.as_deref()),
            Task::Score(phase) => self.score(phase),
            Task::Save => self.save(),
        }?;
        if is_training {
            self.worker.slot().add(Cell::TrainNanos, start.elapsed().as_nanos() as u64);
        }
        Ok(())
    }

    /// Puts `tasks` before whatever is already on the agenda.
    fn next(&mut self, tasks: impl IntoIterator<Item = Task, IntoIter: DoubleEndedIterator>) {
        tasks.into_iter().rev().for_each(|task| self.progress.pending.push_front(task));
    }

    fn commit(&mut self, tensors_changed: bool) -> Result<()> {
        let slot = self.worker.slot();
        slot.heartbeat();
        if self.is_sealed {
            return Ok(());
        }
        self.progress.commit += 1;
        self.worker.vault.commit(&self.progress, &self.rows, tensors_changed)?;
        slot.set(Cell::Commit, self.progress.commit);
        self.snapshotter.take_if_due(self.progress.commit);
        Ok(())
    }

    fn stop_if_interrupted(&self) -> Result<()> {
        if self.group.is_interrupted() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    fn destroy_plugins(&mut self) -> Result<()> {
        for subscriber in self.subscribers.all().collect::<Vec<_>>().into_iter().rev() {
            self.worker.vault.park_if_frozen();
            subscriber
                .take(std::time::Duration::ZERO)
                .map_or(Ok(()), |instance| instance.destroy())?;
        }
        self.optimizers.destroy_plugins()?;
        self.feed.destroy_plugins()
    }
}
