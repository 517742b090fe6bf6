//! The tasks around the steps: opening and closing an epoch, scoring a phase, logging and saving.

use std::sync::Arc;
use std::time::Instant;

use orchestrator_config::options::units::Period;
use orchestrator_protocol::status::Cell;
use orchestrator_store::metrics_log::Scope;
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::{Best, Task};
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{EventKind, Goal, LOSS, Phase, listing};

use super::Trainer;
use crate::parts::{Result, tensors};

pub(super) fn ending(phase: Phase) -> [Task; 2] {
    [Task::Announce { event: EventKind::PhaseEnd, phase: Some(phase) }, Task::Score(phase)]
}

impl Trainer<'_> {
    /// An epoch that a stop closed early is opened again where it was.
    pub(super) fn open_epoch(&mut self) -> Result<()> {
        let progress = &mut self.state.progress;
        let position = &mut progress.position;
        if position.epoch == 0 || self.plan.epoch_is_used_up(position) {
            (position.epoch, position.samples) = (position.epoch + 1, 0);
            progress.running = Arc::default();
        }
        position.training = true;
        self.state.do_next([
            Task::Announce { event: EventKind::EpochStart, phase: None },
            Task::Announce { event: EventKind::PhaseStart, phase: Some(Phase::Train) },
        ]);
        self.state.commit(false)
    }

    pub(super) fn close_training(&mut self) -> Result<()> {
        let (position, rows) = (self.state.progress.position, self.state.rows.clone());
        self.input.sampler.order_epoch(position.epoch, self.experiment)?;
        self.warn_if_drifted()?;
        let metrics = self.measurer.scores(&self.state.progress.running);
        let (metrics, weights) = self.derive("train", Phase::Train, metrics, &rows)?;
        let state = &mut self.state;
        (state.progress.current, state.progress.position.training) = (Arc::new(metrics), false);
        // An epoch that a stop closed early is taken up again, in its own order.
        if self.plan.epoch_is_used_up(&position) {
            self.input.sampler.set_weights(weights, || state.committed.begin_update())?;
            state.rows = state.folder.new_rows();
            state.progress.save_due |= match self.experiment.checkpoint.every {
                Period::Auto => true,
                Period::Epochs(epochs) => position.epoch.is_multiple_of(epochs),
                _ => false,
            };
        }
        let validation = self.plan.validation_is_due(&state.progress).then_some(Task::Validate);
        let end = Task::Announce { event: EventKind::EpochEnd, phase: None };
        state.do_next(ending(Phase::Train).into_iter().chain(validation).chain([end]));
        state.commit(true)
    }

    pub(super) fn score(&mut self, phase: Phase) -> Result<()> {
        let metrics = self.state.progress.current.clone();
        self.state.log(phase, Scope::Epoch, (*metrics).clone());
        Arc::make_mut(&mut self.state.progress.scores).insert(phase, (*metrics).clone());
        let is_interim = !self.state.is_sealed && self.plan.is_interim(phase, &self.state.progress);
        if !self.state.is_sealed {
            self.follow(phase, &metrics, is_interim);
        }
        if !is_interim {
            self.state
                .do_next([Task::Announce { event: EventKind::PhaseScored, phase: Some(phase) }]);
        }
        self.state.commit(false)
    }

    /// Keeps the best checkpoint and the plateau schedules up with a phase's metrics.
    fn follow(&mut self, phase: Phase, metrics: &Metrics, is_interim: bool) {
        let (objective, goals) = (&self.experiment.objective.metric, &self.plugins.goals);
        let value_of = |dotted: &str| {
            let (_, name) = Phase::of_metric(dotted).filter(|(own, _)| *own == phase)?;
            Some(metrics.get(name).and_then(|reading| reading.number()).unwrap_or(f64::NAN))
        };
        let progress = &mut self.state.progress;
        let step = progress.position.step;
        if let Some(value) = value_of(objective) {
            if let Some(interim) = progress.best.take_if(|best| best.is_interim) {
                progress.best.clone_from(&interim.replaces);
            }
            let goal = goals.get(objective).copied().unwrap_or(Goal::Min);
            if goal.improves(value, progress.best.as_ref().map(|best| best.value), 0.0) {
                let replaces = progress.best.take().filter(|_| is_interim);
                progress.best =
                    Some(Arc::new(Best { step, value, valid: None, is_interim, replaces }));
                progress.save_due = true;
            }
        }
        let is_validated = progress.position.validated == Some(step);
        if let Some(best) = progress.best.as_mut().filter(|best| best.step == step && is_validated)
        {
            Arc::make_mut(best).valid = progress.scores.get(&Phase::Valid).cloned();
        }
        let schedules = &self.state.schedules;
        let has_trained = |name: &str| schedules.start(name) == 0 || schedules.start(name) < step;
        for (name, schedule, metric) in
            schedules.followers(objective).filter(|(name, ..)| !is_interim && has_trained(name))
        {
            let goal = schedule.mode().or(goals.get(metric).copied());
            if let Some((value, goal)) = value_of(metric).zip(goal) {
                let plateau = &mut progress.schedules.entry(name.clone()).or_default().plateau;
                schedule.observe(plateau, value, goal);
            }
        }
    }

    /// Only gradients are shared, so nothing would bring the ranks' parameters together again.
    fn warn_if_drifted(&mut self) -> Result<()> {
        if self.sync.world_size() == 1 || self.has_drifted {
            return Ok(());
        }
        let parameters = &self.state.weights.parameters;
        let totals = foreach::totals(&tensors(parameters))?.into_iter().map(f64::to_bits);
        let ranks = self.sync.all_gather(Vec::from_iter(totals))?;
        let Some(rank) = ranks.iter().position(|totals| *totals != ranks[0]) else { return Ok(()) };
        let apart = (0..parameters.len()).filter(|at| ranks[rank][*at] != ranks[0][*at]);
        self.has_drifted = true;
        self.reporter.warn_for_all(format!(
            "ranks 0 and {rank} have drifted apart in {}, so the result depends on the number of \
             processes: the model changes that by its own samples, or their hardware differs",
            listing(&Vec::from_iter(apart.map(|at| &parameters[at].0)))
        ));
        Ok(())
    }

    /// A loss can stay finite, and so fail no step, while the run learns nothing.
    pub(super) fn warn_if_diverged(&self) {
        const FACTOR: f64 = 100.0;
        let progress = &self.state.progress;
        let last = progress.scores.get(&Phase::Train).and_then(|scores| scores.get(LOSS)?.number());
        if let Some((first, last)) = progress.first_loss.zip(last)
            && first > 0.0
            && last > first * FACTOR
        {
            self.reporter.warn_for_all(format!(
                "training has diverged: the loss was {first:.3e} in the first step and {last:.3e} \
                 in the last epoch; lower the learning rate, or normalize the data"
            ));
        }
    }

    pub(super) fn log_step(&mut self) -> Result<()> {
        let numbers =
            self.state.progress.current.iter().filter(|(_, each)| each.number().is_some());
        let numbers = numbers.map(|(name, reading)| (name.clone(), reading.clone())).collect();
        self.state.log(Phase::Train, Scope::Step, numbers);
        self.state.commit(false)
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let (state, start) = (&mut self.state, Instant::now());
        let status = self.reporter.status();
        let sync_nanos = status.get(Cell::SyncNanos);
        state.report_position(None, state.progress.position.step);
        status.set_ids(&[]);
        state.progress.save_due = false;
        state.do_next([Task::Announce { event: EventKind::CheckpointSaved, phase: None }]);
        state.commit(false)?;
        if self.sync.rank() == 0 {
            // Handlers that hear of a checkpoint may read it, and so may the test.
            let is_heard = self.plugins.is_wanted(&state.moment(EventKind::CheckpointSaved, None));
            // Other nodes would outlive this one, and know of a best checkpoint that nobody has.
            let is_best = state.progress.best.as_ref().map(|best| best.step)
                == Some(state.progress.position.step);
            let is_at_risk = is_best && self.has_other_nodes;
            state.save(is_heard || is_at_risk || self.plan.is_over(&state.progress))?;
        }
        self.sync.all_gather(())?;
        self.clock.has_saved(start.elapsed());
        // The other ranks have waited for the save, and not for their peers.
        status.set(Cell::SyncNanos, sync_nanos);
        status.add_time(Cell::SaveNanos, start);
        Ok(())
    }
}
