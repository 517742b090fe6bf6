//! Validation and test: no updates, one reduction at the end, and redone after a death.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use orchestrator_config::options::training::TestWith;
use orchestrator_protocol::message::Summary;
use orchestrator_protocol::status::Activity;
use orchestrator_store::checkpoint::Checkpoint;
use orchestrator_store::number::Metrics;
use orchestrator_store::rows::RowLog;
use orchestrator_store::sums::{MetricSums, add_means};
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{EventKind, Phase};

use super::Trainer;
use super::gather::gather;
use super::phases::ending;
use super::plan::cut_short;
use crate::input::{Batches, phase_of};
use crate::measure::Rows;
use crate::parts::{Draw, EventData, Moment, Replies, Result, Stop, Weights, tensors};
use crate::plugins::{Turns, load_states};
use crate::state::{Fit, FrozenWatch, load_weights};

impl Trainer<'_> {
    pub(super) fn validate(&mut self) -> Result<()> {
        let metrics = self.with_weights(None, |trainer| trainer.evaluate("valid"))?;
        let state = &mut self.state;
        state.progress.current = Arc::new(metrics);
        state.progress.position.validated = Some(state.progress.position.step);
        state.do_next(ending(Phase::Valid));
        state.commit(true)?;
        state.snapshot();
        Ok(())
    }

    /// The run's end, once the last weights are saved.
    pub(super) fn test(&mut self) -> Result<Summary> {
        let (experiment, progress) = (self.experiment, &self.state.progress);
        let (best, wants_best) = (progress.best.clone(), experiment.test_with() == TestWith::Best);
        if wants_best && best.is_none() {
            self.reporter.warn_for_all(format!(
                "`{}` was never finite, so there is no best checkpoint; the last weights stand in",
                experiment.objective.metric
            ));
        }
        let chosen = best.clone().filter(|best| wants_best && best.step != progress.position.step);
        let (mut scores, mut to_do) = ((*progress.scores).clone(), vec![Phase::Test]);
        match chosen.as_ref().map(|best| &best.valid) {
            Some(Some(valid)) => drop(scores.insert(Phase::Valid, valid.clone())),
            Some(None) => to_do.insert(0, Phase::Valid),
            None => {}
        }
        to_do.retain(|phase| experiment.has_split(*phase));
        if !to_do.is_empty() {
            self.with_weights(chosen.map(|best| best.step), |trainer| {
                for phase in to_do {
                    scores.insert(phase, trainer.evaluate_to_the_end(phase.name())?);
                }
                Ok(())
            })?;
        }
        let metrics = scores.into_iter().map(|(phase, metrics)| (phase.to_string(), metrics));
        Ok(Summary {
            stop_reason: Some(self.plan.stop_reason(&self.state.progress, &experiment.training)),
            best: best.map(|best| (best.step, best.value)),
            ..self.summary(metrics.collect())
        })
    }

    pub(super) fn evaluate_alone(&mut self, split: &str) -> Result<Summary> {
        let metrics = self.evaluate_to_the_end(split)?;
        Ok(self.summary(BTreeMap::from([(split.to_owned(), metrics)])))
    }

    /// Rank 0 leaves every sample's row in `file`.
    pub(super) fn predict(&mut self, split: &str, file: &Path) -> Result<Summary> {
        let is_sink = self.sync.rank() == 0;
        self.pass_over(
            split,
            if is_sink { RowLog::open(file)? } else { self.state.folder.new_rows() },
        )?;
        Ok(self.summary(BTreeMap::new()))
    }

    pub(super) fn summary(&self, metrics: BTreeMap<String, Metrics>) -> Summary {
        let position = &self.state.progress.position;
        Summary { epochs: position.epoch, steps: position.step, metrics, ..Summary::default() }
    }

    fn evaluate_to_the_end(&mut self, split: &str) -> Result<Metrics> {
        self.state.progress.current = Arc::new(self.evaluate(split)?);
        self.state.do_next(ending(phase_of(split)));
        self.perform_pending()?;
        Ok(self.state.progress.scores[&phase_of(split)].clone())
    }

    /// Runs `work` on the weights of that step's checkpoint, or else on the current ones; averaged,
    /// if the run averages.
    fn with_weights<R>(
        &mut self,
        step: Option<u64>,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if step.is_none() && self.state.weights.averaged.is_empty() {
            return work(self);
        }
        let is_averaged = !self.state.weights.averaged.is_empty();
        let result = self.state.committed.lend_model(!is_averaged, || {
            let Some(step) = step else {
                let Weights { parameters, averaged, .. } = &self.state.weights;
                foreach::copy(&tensors(parameters), &tensors(averaged))?;
                return work(self);
            };
            let best = self.reporter.status().during(Activity::Loading, || self.load_best(step))?;
            let last = self.swap_model_state(best)?;
            let result = work(self)?;
            self.swap_model_state(last)?;
            Ok(result)
        });
        // Those changes were our own.
        if self.state.frozen.is_watching() {
            self.state.frozen = FrozenWatch::new(&self.state.weights);
        }
        result
    }

    /// Gives the state that the model had with those weights. Only rank 0 needs the checkpoint.
    fn load_best(&self, step: u64) -> Result<Option<Arc<str>>> {
        let (weights, mut saved) = (&self.state.weights, None);
        if self.sync.rank() == 0 {
            let best = Checkpoint::open(&self.state.folder.now().checkpoints().path_of(step));
            let mut best = best.map_err(|error| {
                format!(
                    "the best checkpoint can't be tested: {error}; `--set \
                     training.test_with=last` tests the last"
                )
            })?;
            load_weights(&best.path, weights, Fit::exact(weights))?;
            let model = self.plugins.subscribers.model.as_ref();
            saved = model.and_then(|model| best.manifest.progress.plugins.remove(&model.key));
        }
        self.sync.broadcast(&weights.all_tensors())?;
        Ok(self.sync.all_gather(saved)?.swap_remove(0))
    }

    /// Gives the one that it had.
    fn swap_model_state(&mut self, saved: Option<Arc<str>>) -> Result<Option<Arc<str>>> {
        let model = self.plugins.subscribers.model.as_ref().filter(|model| model.has_state);
        let Some((model, saved)) = model.zip(saved) else { return Ok(None) };
        let before = self.state.progress.plugins.insert(model.key.clone(), saved);
        load_states(&self.state, [model])?;
        Ok(before)
    }

    fn evaluate(&mut self, split: &str) -> Result<Metrics> {
        let (metrics, rows) = self.pass_over(split, self.state.folder.new_rows())?;
        Ok(self.derive(split, phase_of(split), metrics, &rows)?.0)
    }

    /// Gives the metrics that are sums and, on rank 0, the rows of all ranks added to `log`.
    fn pass_over(&mut self, split: &str, mut log: RowLog) -> Result<(Metrics, RowLog)> {
        let Self { experiment, state, input, plugins, measurer, sync, reporter, .. } = self;
        let (phase, training) = (phase_of(split), &experiment.training);
        let start = state.moment(EventKind::PhaseStart, Some(phase));
        let size = training.eval_batch_size.unwrap_or(training.batch_size);
        let samples = cut_short(input.data.samples(split), size, training);
        let draw = Draw { phase, epoch: start.epoch, seed: experiment.seed };
        let (shards, in_a_row) =
            (plugins.shards, (!measurer.couples_batches()).then_some(u64::MAX));
        let batches = Batches { split, draw, samples, size, shards, in_a_row };
        let mut own = Vec::from_iter(shards.own().map(|_| <(MetricSums, Replies)>::default()));
        let place = |shard: u32| (shard - shards.own().start) as usize;
        let _no_grad = tch::no_grad_guard();
        state.report_position(Some(phase), start.step);
        load_states(state, plugins.subscribers.model.iter().filter(|it| it.has_state_per_shard))?;
        plugins.deliver_locally(
            state,
            &start,
            EventData::default(),
            Metrics::new,
            &mut own[0].1,
        )?;
        plugins.notify(state, &start, &Metrics::new());
        let mut turns = Turns::in_evaluation(plugins.subscribers, shards, state)?;
        for pieces in batches.rounds(0..samples) {
            // No agreement is needed: nothing is committed until all ranks are through.
            if reporter.is_interrupted() {
                return Err(Stop::Interrupted);
            }
            let mut forwards = Vec::new();
            for &piece in &pieces {
                state.committed.park_if_frozen();
                turns.enter(piece.shard)?;
                let (batch, number) = (input.fetch(batches, piece)?, batches.number(piece));
                let moment = Moment { event: None, batch: number, count: number, ..start };
                let replies = &mut own[place(piece.shard)].1;
                forwards.push(plugins.forward(state, (moment, piece.shard), batch, replies)?);
            }
            let joined = measurer.join(&forwards, *sync)?;
            for ((&piece, forward), joined) in pieces.iter().zip(forwards).zip(joined) {
                turns.enter(piece.shard)?;
                let ((sums, replies), mut rows) =
                    (&mut own[place(piece.shard)], Rows::at(batches.positions(piece).start));
                let losses = measurer.losses(&forward, &joined, None)?;
                if pieces.last() == Some(&piece) {
                    input.prefetch(batches, piece, &forward.batch);
                }
                let measured = measurer.measure(&forward, losses, &mut rows)?;
                plugins.batch_end(
                    state,
                    &forward,
                    || Ok(measurer.scores(&measured.sums)),
                    replies,
                )?;
                sums.add(&measured.sums)?;
                rows.into_block().iter().try_for_each(|block| log.append(block))?;
                if piece.start + size >= samples {
                    plugins.report_model_state(state, piece.shard, replies)?;
                    turns.release();
                }
            }
        }
        turns.end()?;
        reporter.status().set_ids(&[]);
        if !state.is_sealed {
            state.weights.restore_buffers()?;
        }
        let (ranks, replies): (Vec<_>, Vec<_>) =
            sync.all_gather(own)?.into_iter().flatten().unzip();
        let mut total = MetricSums::default();
        ranks.iter().try_for_each(|sums| total.add(sums))?;
        add_means(&mut total.scalars, &plugins.apply(state, Replies::merge(replies))?);
        if measurer.needs_rows(phase) {
            gather(&mut log, *sync, *reporter)?;
        }
        Ok((measurer.scores(&total), log))
    }
}
