//! The tasks around the steps: opening and closing an epoch, scoring a phase, logging and saving.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use orchestrator_config::options::units::Period;
use orchestrator_protocol::message::FromChild;
use orchestrator_store::checkpoint::Occasion;
use orchestrator_store::metrics_log::{Record, Scope};
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::{Best, Task};
use orchestrator_store::rows::RowLog;
use orchestrator_vocabulary::{EventKind, LOSS, Phase};

use super::Engine;
use crate::stop::Result;

pub(super) fn ending(phase: Phase) -> [Task; 2] {
    [Task::Announce { event: EventKind::PhaseEnd, phase: Some(phase) }, Task::Score(phase)]
}

impl Engine {
    /// An epoch that a stop closed early is opened again where it was.
    pub(super) fn open_epoch(&mut self) -> Result<()> {
        let position = &mut self.progress.position;
        if position.epoch == 0 || self.course.epoch_is_used_up(position) {
            (position.epoch, position.samples) = (position.epoch + 1, 0);
            self.progress.running = Arc::default();
        }
        position.training = true;
        self.next([
            Task::Announce { event: EventKind::EpochStart, phase: None },
            Task::Announce { event: EventKind::PhaseStart, phase: Some(Phase::Train) },
        ]);
        self.commit(false)
    }

    pub(super) fn close_training(&mut self) -> Result<()> {
        let metrics = self.measurer.scores(&self.progress.running);
        self.progress.current = Arc::new(self.derive(Phase::Train, metrics, &self.rows.clone())?);
        self.progress.position.training = false;
        if self.course.epoch_is_used_up(&self.progress.position) {
            self.rows = RowLog::new(self.worker.run_dir().path());
            self.progress.save_due |= match self.experiment.checkpoint.every {
                Period::Auto => true,
                Period::Epochs(epochs) => self.progress.position.epoch.is_multiple_of(epochs),
                _ => false,
            };
        }
        let validation = self.course.validation_is_due(&self.progress).then_some(Task::Validate);
        let end = Task::Announce { event: EventKind::EpochEnd, phase: None };
        self.next(ending(Phase::Train).into_iter().chain(validation).chain([end]));
        self.commit(true)
    }

    pub(super) fn score(&mut self, phase: Phase) -> Result<()> {
        let metrics = self.progress.current.clone();
        self.log(phase, Scope::Epoch, (*metrics).clone());
        Arc::make_mut(&mut self.progress.scores).insert(phase, (*metrics).clone());
        let is_interim = !self.is_sealed && self.course.is_interim(phase, &self.progress);
        if !self.is_sealed {
            self.follow(phase, &metrics, is_interim);
        }
        if !is_interim {
            self.next([Task::Announce { event: EventKind::PhaseScored, phase: Some(phase) }]);
        }
        self.commit(false)
    }

    /// Keeps the best checkpoint and the plateau schedules up with a phase's metrics.
    fn follow(&mut self, phase: Phase, metrics: &Metrics, is_interim: bool) {
        let objective = &self.experiment.objective.metric;
        let value_of = |dotted: &str| {
            let (_, name) = Phase::of_metric(dotted).filter(|(own, _)| *own == phase)?;
            Some(metrics.get(name).and_then(|reading| reading.number()).unwrap_or(f64::NAN))
        };
        let step = self.progress.position.step;
        let progress = &mut self.progress;
        if let Some(interim) =
            progress.best.take_if(|best| best.is_interim && value_of(objective).is_some())
        {
            progress.best.clone_from(&interim.replaces);
        }
        let best_value = progress.best.as_ref().map(|best| best.value);
        if let Some(value) =
            value_of(objective).filter(|value| self.plan.goal.improves(*value, best_value, 0.0))
        {
            let replaces = progress.best.take().filter(|_| is_interim);
            progress.best = Some(Arc::new(Best { step, value, valid: None, is_interim, replaces }));
            progress.save_due = true;
        }
        if let Some(best) = progress
            .best
            .as_mut()
            .filter(|best| best.step == step && progress.position.validated == Some(step))
        {
            Arc::make_mut(best).valid = progress.scores.get(&Phase::Valid).cloned();
        }
        for member in self.optimizers.members.iter().filter(|_| !is_interim) {
            let Some((schedule, followed)) =
                member.schedule.as_ref().and_then(|each| Some((each, each.follows()?)))
            else {
                continue;
            };
            let metric = followed.unwrap_or(objective);
            if let Some((value, goal)) =
                value_of(metric).zip(schedule.mode().or(self.goals.get(metric).copied()))
            {
                schedule.observe(
                    &mut progress.schedules.entry(member.name.to_owned()).or_default().plateau,
                    value,
                    goal,
                );
            }
        }
    }

    /// A loss can stay finite, and so fail no step, while the run learns nothing.
    pub(super) fn warn_if_diverged(&self) {
        const FACTOR: f64 = 100.0;
        let last =
            self.progress.scores.get(&Phase::Train).and_then(|scores| scores.get(LOSS)?.number());
        if let Some((first, last)) = self.progress.first_loss.zip(last)
            && first > 0.0
            && last > first * FACTOR
            && self.worker.rank == 0
        {
            self.worker.warn(format!(
                "training has diverged: the loss was {first:.3e} in the first step and {last:.3e} \
                 in the last epoch; lower the learning rate, or normalize the data"
            ));
        }
    }

    pub(super) fn log_step(&mut self) -> Result<()> {
        let numbers =
            self.progress.current.iter().filter(|(_, reading)| reading.number().is_some());
        self.log(
            Phase::Train,
            Scope::Step,
            numbers.map(|(name, reading)| (name.clone(), reading.clone())).collect(),
        );
        self.commit(false)
    }

    /// Sent before the commit that counts it, so no saved state is ahead of what was sent.
    pub(super) fn log(&mut self, phase: Phase, scope: Scope, metrics: Metrics) {
        let (epoch, step) = (self.progress.position.epoch, self.progress.position.step);
        let record = Arc::new(Record::new(phase, epoch, step, scope, metrics));
        self.worker.vault.park_if_frozen();
        let number =
            self.progress.metrics_log.add(record.clone(), self.worker.written.load(SeqCst));
        self.worker.send(&FromChild::Record { number, record });
    }

    pub(super) fn save(&mut self) -> Result<()> {
        self.post(None, self.progress.position.step);
        self.worker.slot().set_ids(&[]);
        self.progress.save_due = false;
        self.next([Task::Announce { event: EventKind::CheckpointSaved, phase: None }]);
        self.commit(false)?;
        // So a crash in the save loses nothing either.
        self.snapshotter.take(self.progress.commit);
        if self.worker.rank == 0 {
            self.worker
                .vault
                .with_contents_unless_frozen(|contents| {
                    self.worker.save(contents, Occasion::Planned)
                })
                .transpose()?;
            self.worker.send(&FromChild::Checkpointed);
        }
        self.group.exchange(())?;
        self.last_save = Instant::now();
        Ok(())
    }
}
