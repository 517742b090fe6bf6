//! The run's state as the loop works on it, its last commit, and the ways to and from a checkpoint.

mod committed;
mod files;
mod folder;
mod frozen;
mod lazy;
mod load;
mod saver;
mod schedules;
mod snapshots;

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_protocol::message::FromChild;
use orchestrator_protocol::status::Cell;
use orchestrator_store::checkpoint::{
    Contents, EMA_FILE, MODEL_FILE, OPTIMIZER_FILE, Occasion, Origin,
};
use orchestrator_store::metrics_log::{Record, Scope};
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::{Progress, Task};
use orchestrator_store::rows::RowLog;
use orchestrator_vocabulary::{EventKind, Phase};
use tch::Tensor;

use crate::parts::{Moment, Reporter, Result, Weights};
pub use committed::CommittedState;
use committed::{Commit, Held};
pub use folder::RunFolder;
pub use frozen::FrozenWatch;
pub use lazy::LazyStates;
pub use load::{Fit, load_tensors, load_weights};
pub use saver::Saver;
pub use schedules::{MODEL_OPTIMIZER, Schedules};
pub use snapshots::Snapshotter;

pub const SAMPLING_FILE: &str = "sampling.safetensors";

/// Ahead of the last commit by the task in progress. At every commit it is the same on all ranks.
pub struct State<'a> {
    pub progress: Progress,
    /// This epoch's training rows.
    pub rows: RowLog,
    pub weights: Weights,
    pub schedules: Schedules,
    pub frozen: FrozenWatch,
    pub lazy: LazyStates<'a>,
    /// For the next commit, where an optimizer has made or replaced tensors.
    pub replacements: Option<Vec<Held>>,
    /// Nothing is committed any more: a test is redone rather than saved.
    pub is_sealed: bool,
    pub committed: &'a CommittedState,
    pub folder: &'a RunFolder,
    pub snapshotter: Snapshotter<'a>,
    pub saver: &'a Saver,
    pub reporter: &'a dyn Reporter,
}

/// What a checkpoint holds beside the state's own weights.
pub struct Tracked<'a> {
    pub origin: Origin,
    pub optimizer_state: Vec<&'a (String, Tensor)>,
    pub sampling_weights: Option<&'a (String, Tensor)>,
    /// Whether the user's code may change the parameters, and then fail before the commit.
    pub copy_parameters: bool,
    /// Likewise.
    pub copy_optimizer_state: bool,
    /// Likewise, though no optimizer changes them.
    pub copy_frozen: bool,
    pub frozen_file: &'static str,
}

impl State<'_> {
    pub fn first_commit(&mut self, tracked: Tracked) {
        let Weights { parameters, buffers, aliases, committed_buffers, averaged, .. } =
            &self.weights;
        let buffers = || {
            let buffers = buffers.iter().zip(committed_buffers);
            buffers.map(|(buffer, copy)| Held::with_copy(buffer, copy))
        };
        let optimizer = tracked.optimizer_state.iter();
        let optimizer = optimizer.map(|each| Held::new(each, tracked.copy_optimizer_state));
        let optimizer = optimizer.chain(self.lazy.tensors.iter().map(Held::replaceable));
        let mut files: BTreeMap<_, Vec<_>> =
            [(MODEL_FILE, buffers().collect()), (OPTIMIZER_FILE, optimizer.collect())].into();
        for each in parameters {
            let (file, held) = match each.1.requires_grad() {
                true => (MODEL_FILE, Held::new(each, tracked.copy_parameters)),
                false if tracked.copy_frozen => (tracked.frozen_file, Held::new(each, true)),
                false => (tracked.frozen_file, Held::constant(each)),
            };
            files.entry(file).or_default().push(held);
        }
        if !averaged.is_empty() {
            let averaged = averaged.iter().map(|each| Held::new(each, false));
            files.insert(EMA_FILE, averaged.chain(buffers()).collect());
        }
        (self.frozen, self.replacements) = (FrozenWatch::new(&self.weights), None);
        files.extend(
            tracked.sampling_weights.map(|all| (SAMPLING_FILE, vec![Held::new(all, false)])),
        );
        let (progress, rows, aliases) = (self.progress.clone(), self.rows.clone(), aliases.clone());
        self.committed.fill(Commit { progress, origin: tracked.origin, rows, files, aliases });
        self.reporter.status().set(Cell::Commit, self.progress.commit);
        self.report_position(None, self.progress.position.step);
        self.snapshotter.start(self.progress.commit);
    }

    pub fn commit(&mut self, tensors_changed: bool) -> Result<()> {
        if tensors_changed && !self.is_sealed {
            self.check_frozen(None);
        }
        self.commit_checked(tensors_changed)
    }

    /// `probe` spares it a wait for the GPU.
    pub fn check_frozen(&mut self, probe: Option<Tensor>) {
        if self.frozen.has_changed(probe) {
            self.committed.stop_trusting_constants();
            self.frozen = FrozenWatch::default();
        }
    }

    /// As `commit`, where no plugin has run since `check_frozen`.
    pub fn commit_checked(&mut self, tensors_changed: bool) -> Result<()> {
        let status = self.reporter.status();
        status.heartbeat();
        if self.is_sealed {
            return Ok(());
        }
        self.progress.commit += 1;
        let replacements = self.replacements.take();
        self.committed.commit(&self.progress, &self.rows, tensors_changed, replacements)?;
        status.set(Cell::Commit, self.progress.commit);
        self.snapshotter.take_if_due(self.progress.commit);
        Ok(())
    }

    /// After whatever may have changed them. It runs the user's code, so it is no part of `commit`.
    pub fn save_lazy_states(&mut self) -> Result<()> {
        if self.lazy.save(&mut self.progress)? {
            self.replacements = Some(self.lazy.tensors.iter().map(Held::replaceable).collect());
        }
        Ok(())
    }

    pub fn snapshot(&mut self) {
        self.snapshotter.take(self.progress.commit);
    }

    /// Makes a checkpoint of the last commit. Its snapshot is written behind the loop, unless
    /// `is_awaited`; without one, the tensors themselves are written now.
    pub fn save(&mut self, is_awaited: bool) -> Result<()> {
        let status = self.reporter.status();
        self.snapshot();
        self.saver.wait(status)?;
        let start = |contents: &dyn Contents| match self.snapshotter.regions() {
            Some(snapshots) => self.saver.start(snapshots),
            None => (self.folder.save(contents, Occasion::Planned, status))
                .map(|_| self.reporter.send(FromChild::Checkpointed)),
        };
        self.committed.with_contents_unless_frozen(start).transpose()?;
        if is_awaited {
            self.saver.wait(status)?;
        }
        Ok(())
    }

    /// Puts `tasks` before those that are already pending.
    pub fn do_next(
        &mut self,
        tasks: impl IntoIterator<Item = Task, IntoIter: DoubleEndedIterator>,
    ) {
        tasks.into_iter().rev().for_each(|task| self.progress.pending.push_front(task));
    }

    /// Sent before the commit that counts it, so no saved state is ahead of what was sent.
    pub fn log(&mut self, phase: Phase, scope: Scope, metrics: Metrics) {
        let (epoch, step) = (self.progress.position.epoch, self.progress.position.step);
        let record = Arc::new(Record::new(phase, epoch, step, scope, metrics));
        self.committed.park_if_frozen();
        let number = self.progress.metrics_log.add(record.clone(), self.reporter.records_written());
        self.reporter.send(FromChild::Record { number, record });
    }

    pub fn report_position(&self, phase: Option<Phase>, step: u64) {
        let status = self.reporter.status();
        status.set(Cell::Phase, phase.map_or(0, |phase| phase as u64));
        status.set(Cell::Step, step);
        status.set(Cell::Epoch, self.progress.position.epoch);
    }

    /// What each optimizer would use for the next step.
    pub fn rates(&self) -> BTreeMap<String, f64> {
        self.schedules.rates(&self.progress)
    }

    pub fn moment(&self, event: EventKind, phase: Option<Phase>) -> Moment<'static> {
        let position = &self.progress.position;
        let count = match event {
            EventKind::RunStart | EventKind::RunEnd | EventKind::Exception => 0,
            EventKind::StepEnd | EventKind::CheckpointSaved => position.step,
            _ if phase == Some(Phase::Test) => 0,
            _ => position.epoch,
        };
        Moment {
            event: Some(event),
            phase,
            epoch: position.epoch,
            step: position.step,
            count,
            leader: self.reporter.rank() == 0,
            ..Moment::default()
        }
    }
}
