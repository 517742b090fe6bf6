//! Validation and test: no updates, one reduction at the end, and redone after a death.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use orchestrator_config::options::training::TestWith;
use orchestrator_loader::Moment;
use orchestrator_protocol::message::Summary;
use orchestrator_protocol::status::Activity;
use orchestrator_store::checkpoint::Checkpoint;
use orchestrator_store::number::Metrics;
use orchestrator_store::rows::RowLog;
use orchestrator_store::sums::{MetricSums, add_means};
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{EventKind, Phase};

use super::Engine;
use super::batch::Batches;
use super::phases::ending;
use super::plan::cut_short;
use crate::plugins::{Replies, Scene};
use crate::state::{Weights, tensors};
use crate::stop::{Result, Stop};

/// Any split but `valid` is evaluated as a test.
pub(super) fn phase_of(split: &str) -> Phase {
    if split == "valid" { Phase::Valid } else { Phase::Test }
}

impl Engine {
    pub(super) fn validate(&mut self) -> Result<()> {
        let metrics = self.with_weights(None, |engine| engine.evaluate("valid"))?;
        self.progress.current = Arc::new(metrics);
        self.progress.position.validated = Some(self.progress.position.step);
        self.next(ending(Phase::Valid));
        self.commit(true)?;
        self.snapshotter.take(self.progress.commit);
        Ok(())
    }

    /// The run's end, once the last weights are saved.
    pub(super) fn test(&mut self) -> Result<Summary> {
        let best = self.progress.best.clone();
        let mut chosen = best.clone().filter(|_| self.experiment.test_with() == TestWith::Best);
        if self.experiment.test_with() == TestWith::Best && best.is_none() && self.worker.rank == 0
        {
            self.worker.warn(format!(
                "`{}` was never finite, so there is no best checkpoint; the last weights stand in",
                self.experiment.objective.metric
            ));
        }
        chosen.take_if(|best| best.step == self.progress.position.step);
        let mut scores = (*self.progress.scores).clone();
        let mut to_do = Vec::new();
        match chosen.as_ref().map(|best| &best.valid) {
            Some(Some(valid)) => drop(scores.insert(Phase::Valid, valid.clone())),
            Some(None) => to_do.push(Phase::Valid),
            None => {}
        }
        to_do.push(Phase::Test);
        to_do.retain(|phase| self.experiment.has_split(*phase));
        if !to_do.is_empty() {
            self.with_weights(chosen.map(|best| best.step), |engine| {
                to_do.iter().try_for_each(|phase| {
                    engine
                        .evaluate_to_the_end(phase.name())
                        .map(|metrics| drop(scores.insert(*phase, metrics)))
                })
            })?;
        }
        Ok(Summary {
            stop_reason: Some(self.course.stop_reason(&self.progress, &self.experiment.training)),
            best: best.map(|best| (best.step, best.value)),
            ..self.summary(
                scores.into_iter().map(|(phase, metrics)| (phase.to_string(), metrics)).collect(),
            )
        })
    }

    pub(super) fn evaluate_alone(&mut self, split: &str) -> Result<Summary> {
        let metrics = self.evaluate_to_the_end(split)?;
        Ok(self.summary(BTreeMap::from([(split.to_owned(), metrics)])))
    }

    /// Rank 0 leaves every sample's row in `file`.
    pub(super) fn predict(&mut self, split: &str, file: &Path) -> Result<Summary> {
        let rows = match self.worker.rank {
            0 => RowLog::open(file)?,
            _ => RowLog::new(self.worker.run_dir().path()),
        };
        self.pass_over(split, rows)?;
        Ok(self.summary(BTreeMap::new()))
    }

    fn summary(&self, metrics: BTreeMap<String, Metrics>) -> Summary {
        Summary {
            epochs: self.progress.position.epoch,
            steps: self.progress.position.step,
            metrics,
            ..Summary::default()
        }
    }

    fn evaluate_to_the_end(&mut self, split: &str) -> Result<Metrics> {
        self.progress.current = Arc::new(self.evaluate(split)?);
        self.next(ending(phase_of(split)));
        self.work_off_agenda()?;
        Ok(self.progress.scores[&phase_of(split)].clone())
    }

    /// Runs `work` on the weights of that step's checkpoint, or else on the current ones; averaged,
    /// if the run averages.
    fn with_weights<R>(
        &mut self,
        step: Option<u64>,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if step.is_none() && self.weights.averaged.is_empty() {
            return work(self);
        }
        self.worker.vault.lend_model(|| {
            let Some(step) = step else {
                let Weights { parameters, averaged, .. } = &self.weights;
                foreach::copy(&tensors(parameters), &tensors(averaged))?;
                return work(self);
            };
            let best = self.worker.slot().during(Activity::Loading, || self.load_best(step))?;
            let last = self.swap_model_state(best)?;
            let result = work(self)?;
            self.swap_model_state(last)?;
            Ok(result)
        })
    }

    /// Gives the state that the model had with those weights. Only rank 0 needs the checkpoint.
    fn load_best(&self, step: u64) -> Result<Option<Arc<str>>> {
        let mut state = None;
        if self.worker.rank == 0 {
            let best = Checkpoint::open(&self.worker.run_dir().checkpoints().path_of(step));
            let mut best = best.map_err(|error| {
                format!(
                    "the best checkpoint can't be tested: {error}; `--set \
                     training.test_with=last` tests the last"
                )
            })?;
            self.load_for_evaluation(&best.path)?;
            let states = &mut best.manifest.progress.plugins;
            state = self.subscribers.model().iter().find_map(|model| states.remove(model.key()));
        }
        self.group.spread(self.weights.all().map(|(_, tensor)| tensor))?;
        Ok(self.group.exchange(state)?.swap_remove(0))
    }

    /// Gives the one that it had.
    fn swap_model_state(&mut self, state: Option<Arc<str>>) -> Result<Option<Arc<str>>> {
        let model = self.subscribers.model().iter().find(|model| model.has_state);
        let Some((model, state)) = model.zip(state) else { return Ok(None) };
        let before = self.progress.plugins.insert(model.key().to_owned(), state);
        self.load_states([model])?;
        Ok(before)
    }

    fn evaluate(&mut self, split: &str) -> Result<Metrics> {
        let (metrics, rows) = self.pass_over(split, RowLog::new(self.worker.run_dir().path()))?;
        Ok(self.derive_from(split, phase_of(split), metrics, &rows)?.0)
    }

    /// Gives the metrics that are sums and, on rank 0, the rows of all ranks added to `own_rows`.
    fn pass_over(&mut self, split: &str, mut own_rows: RowLog) -> Result<(Metrics, RowLog)> {
        let (phase, training) = (phase_of(split), &self.experiment.training);
        let size = training.eval_batch_size.unwrap_or(training.batch_size);
        let batches = Batches {
            split,
            phase,
            samples: cut_short(self.feed.len(split), size, training),
            size,
        };
        let start = self.moment(EventKind::PhaseStart, Some(phase));
        self.post(Some(phase), start.step);
        let (mut tallies, mut replies) = (MetricSums::default(), Replies::default());
        let _no_grad = tch::no_grad_guard();
        self.deliver_locally(&start, Scene::default(), Metrics::new, &mut replies)?;
        self.notify(&start, &Metrics::new());

        for (number, first) in (1..).zip((0..batches.samples).step_by(size as usize)) {
            // No agreement is needed: nothing is committed until all ranks are through.
            if self.worker.is_interrupted() {
                return Err(Stop::Interrupted);
            }
            let (batch, mut rows) = self.fetch(batches, first)?;
            let moment = Moment { event: None, batch: number, count: number, ..start };
            let forward = self.begin_batch(moment, None, &batch, &mut replies)?;
            let losses = self.measurer.apply_losses(
                &self.group,
                forward.pass,
                (&batch, &forward.outputs),
            )?;
            self.fetch_ahead(batches, first + size, &batch);
            tallies.add(
                &self.end_batch(&forward, losses, (&batch, &mut rows), &mut replies)?.tallies,
            )?;
            rows.into_block().iter().try_for_each(|block| own_rows.append(block))?;
        }
        self.worker.slot().set_ids(&[]);
        self.report_model_state(&mut replies)?;
        if !self.is_sealed {
            self.weights.restore_buffers()?;
        }

        let (tallies, replies): (Vec<_>, Vec<_>) =
            self.group.exchange((tallies, replies))?.into_iter().unzip();
        let mut total = MetricSums::default();
        tallies.iter().try_for_each(|tallies| total.add(tallies))?;
        add_means(&mut total.scalars, &self.apply(Replies::merge(replies))?);
        let rows = if self.measurer.needs_rows(phase) { self.gather(own_rows)? } else { own_rows };
        Ok((self.measurer.scores(&total), rows))
    }
}
