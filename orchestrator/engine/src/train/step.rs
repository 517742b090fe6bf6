//! One training step.

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_config::options::training::{OnNonFinite, Precision};
use orchestrator_config::options::units::Period;
use orchestrator_profiler::during;
use orchestrator_protocol::status::Cell;

use orchestrator_store::progress::Task;

use orchestrator_store::sums::{Mean, add_mean, add_means};
use orchestrator_vocabulary::{EventKind, Phase, listing};

use super::Trainer;
use super::draft::{Local, Outcome, Step};
use crate::input::Batches;

use crate::optimize::{Update, clip, gradient_norms, non_finite};
use crate::parts::{Draw, EventData, Moment, Replies, Result};
use crate::plugins::Turns;

impl<'a> Trainer<'a> {
    pub(super) fn step(&mut self) -> Result<()> {
        let (mut step, mut update) = (self.begin_step()?, None);
        for stage in step.stages.clone() {
            // Each stage sees the weights that the one before it left.
            during(c"optimizer", || self.optimizers.apply(update.take(), &self.state))?;
            let mut local = self.compute(stage, &mut step)?;
            let sent = during(c"reduce", || self.read(stage, &mut local, &mut step))?;
            update = during(c"reduce", || self.reduce(stage, (local, sent), &mut step))?;
            update = self.gradients_ready(update, &mut step)?;
            self.clip(stage, update.as_ref(), &mut step)?;
        }
        // What can fail goes first: once the update has begun, there is no commit to save.
        self.record(&mut step)?;
        during(c"optimizer", || self.update(update, &mut step))?;
        self.advance(step)?;
        self.state.commit_checked(true)
    }

    /// This rank's shards of the step's batches, forward and backward.
    fn compute(&mut self, stage: usize, step: &mut Step<'a>) -> Result<Local> {
        let Self { state, input, plugins, measurer, optimizers, sync, reporter, .. } = self;
        let (plan, shards, mut local) =
            (&optimizers.stages[stage], plugins.shards, Local::default());
        let mut turns = Turns::in_training(plugins.subscribers, shards, state)?;
        for pieces in step.batches.rounds(step.samples.clone()) {
            let mut forwards = Vec::new();
            for &piece in &pieces {
                state.committed.park_if_frozen();
                turns.enter(piece.shard)?;
                let (batch, moment) =
                    (step.batch(piece, input, *reporter)?, step.moment_of(plan.name(), piece));
                let replies = &mut local.shard(piece.shard).sent.replies;
                forwards
                    .push(during(c"forward", || plugins.forward(state, moment, batch, replies))?);
            }
            let joined = measurer.join(&forwards, *sync)?;
            for ((&piece, forward), joined) in pieces.iter().zip(forwards).zip(joined) {
                turns.enter(piece.shard)?;
                let (own, is_last) = (local.shard(piece.shard), step.is_last_batch(piece));
                let mut losses =
                    during(c"loss", || measurer.losses(&forward, &joined, Some(step.prescale)))?;
                let is_all = is_last && shards.own().len() == 1;
                during(c"backward", || {
                    sync.backward(&mut own.gradients, losses.take_sums(), &plan.trainable, is_all)
                })?;
                plugins.after_backward(state)?;
                if pieces.last() == Some(&piece) {
                    step.prefetch(stage, piece, &forward.batch, input);
                }
                let mut pending =
                    during(c"metrics", || measurer.start(&forward, losses, step.rows(piece)))?;
                let scores = || Ok(measurer.scores(pending.read(&measurer.gpus)?));
                plugins.batch_end(state, &forward, scores, &mut own.sent.replies)?;
                own.pieces.push((piece, step.release(stage, piece, forward.batch), pending));
                if is_last {
                    plugins.report_model_state(state, piece.shard, &mut own.sent.replies)?;
                    turns.release();
                    local.add_up(
                        piece.shard,
                        shards,
                        &plan.trainable.parameters,
                        plugins.device,
                    )?;
                }
            }
        }
        turns.end().map(|()| local)
    }

    fn begin_step(&mut self) -> Result<Step<'a>> {
        let (training, progress) = (&self.experiment.training, &self.state.progress);
        let (position, number) = (progress.position, progress.position.step + 1);
        self.input.sampler.order_epoch(position.epoch, self.experiment)?;
        self.optimizers.start_those_due(&self.state)?;
        self.state.report_position(Some(Phase::Train), number);
        let end = self.state.moment(EventKind::StepEnd, Some(Phase::Train));
        let end = Moment { step: number, count: number, ..end };
        let samples = training.samples_per_step().min(self.plan.epoch_samples - position.samples);
        let is_scaled = training.precision == Precision::Fp16;
        let step = Step {
            moment: Moment { event: None, ..end },
            batches: Batches {
                split: "train",
                draw: Draw {
                    phase: Phase::Train,
                    epoch: position.epoch,
                    seed: self.experiment.seed,
                },
                samples: self.plan.epoch_samples,
                size: training.batch_size,
                shards: self.plugins.shards,
                in_a_row: (!self.measurer.couples_batches()).then_some(training.accumulate),
            },
            samples: position.samples..position.samples + samples,
            stages: self.optimizers.stages_due(progress),
            prescale: if is_scaled { progress.loss_scale.scale } else { 1.0 } / samples as f64,
            is_announced: self.plugins.is_wanted(&end),
            is_logged: number.is_multiple_of(training.log_every),
            kept: BTreeMap::new(),
            rows: BTreeMap::new(),
            frozen_probe: None,
            outcome: Outcome::default(),
        };
        if step.stages.is_empty() {
            self.sync.all_gather(self.clock.due())?[0].apply(&mut self.state.progress);
        }
        Ok(step)
    }

    /// Plugins may change the gradients, so they are checked again.
    fn gradients_ready(
        &mut self,
        mut update: Option<Update<'a>>,
        step: &mut Step,
    ) -> Result<Option<Update<'a>>> {
        let Some(Update { stage, gradients, moment }) = &mut update else { return Ok(None) };
        let ready = Moment { event: Some(EventKind::GradientsReady), ..*moment };
        if !self.plugins.is_subscribed(&ready) {
            return Ok(update);
        }
        (gradients.norms, step.frozen_probe) = (None, None);
        let gradients = &gradients.tensors;
        let (names, sums) =
            (&self.optimizers.stages[*stage].trainable.names, &mut step.outcome.sums);
        let named = names.iter().cloned().zip(gradients);
        let named = named.filter_map(|(name, each)| Some((name, each.as_ref()?.shallow_clone())));
        let (mut named, mut replies) = (Vec::from_iter(named), Replies::default());
        named.sort_by(|a, b| a.0.cmp(&b.0));
        let data = EventData { gradients: &named, ..EventData::default() };
        self.plugins.deliver_locally(
            &self.state,
            &ready,
            data,
            || self.measurer.scores(sums),
            &mut replies,
        )?;
        let ranks = self.sync.all_gather((replies, non_finite(names, gradients)?))?;
        let (replies, spoilt): (Vec<_>, Vec<_>) = ranks.into_iter().unzip();
        add_means(
            &mut sums.scalars,
            &self.plugins.apply(&mut self.state, Replies::merge(replies))?,
        );
        let Some(rank) = spoilt.iter().position(|names| !names.is_empty()) else {
            return Ok(update);
        };
        let names = listing(&spoilt[rank]);
        let message = format!("after `gradients_ready`, the gradient is not finite for {names}");
        self.checker().fail_or_skip(rank, message).map(|()| None)
    }

    /// First notes the rates that the update uses, and the gradients' norms.
    fn clip(&self, stage: usize, update: Option<&Update>, step: &mut Step<'a>) -> Result<()> {
        let (training, plan) = (&self.experiment.training, &self.optimizers.stages[stage]);
        let Some(Update { gradients, .. }) = update else {
            step.outcome.skipped.extend(&plan.optimizers);
            return Ok(());
        };
        if step.is_reported() {
            let (rates, extras) = (self.state.rates(), &mut step.outcome.extras);
            for name in &plan.optimizers {
                let key = if rates.len() == 1 { "lr".into() } else { format!("lr.{name}") };
                extras.insert(key, rates[*name].into());
            }
            let named = (&*plan.trainable.names, gradients);
            extras.extend(gradient_norms(named, plan.name(), training)?);
        }
        clip(gradients, training)
    }

    /// Checking the frozen parameters takes memory, so it comes while the last commit is sound.
    fn update(&mut self, update: Option<Update>, step: &mut Step) -> Result<()> {
        if !self.optimizers.can_fail_midway() {
            self.state.check_frozen(step.frozen_probe.take());
            return self.optimizers.apply(update, &self.state);
        }
        self.optimizers.apply(update, &self.state)?;
        self.state.check_frozen(None);
        self.state.save_lazy_states()
    }

    /// Adds the step to the epoch's rows and sums.
    fn record(&mut self, Step { outcome, .. }: &mut Step) -> Result<()> {
        let training = &self.experiment.training;
        if training.on_non_finite == OnNonFinite::Skip || training.precision == Precision::Fp16 {
            let skipped = Mean::new(f64::from(!outcome.skipped.is_empty()), 1.0);
            add_mean(&mut outcome.sums.scalars, "skipped", skipped);
        }
        outcome.blocks.iter().try_for_each(|block| self.state.rows.append(block))?;
        Ok(Arc::make_mut(&mut self.state.progress.running).add(&outcome.sums)?)
    }

    /// Moves the state past the step. No plugin runs between here and the commit.
    fn advance(&mut self, step: Step) -> Result<()> {
        let (training, number, is_reported) =
            (&self.experiment.training, step.moment.step, step.is_reported());
        let Outcome { sums, mut extras, skipped, overflowed, gpu_memory, .. } = step.outcome;
        if let Some(decay) = training.ema {
            self.state.committed.begin_update();
            self.state.weights.average(decay, number)?;
        }
        let progress = &mut self.state.progress;
        if training.precision == Precision::Fp16 {
            extras.insert("loss_scale".into(), progress.loss_scale.scale.into());
            progress.loss_scale = progress.loss_scale.after(overflowed);
        }
        for optimizer in skipped {
            progress.schedules.entry(optimizer.to_owned()).or_default().skipped += 1;
        }
        if is_reported {
            let megabytes = gpu_memory.map(|bytes| bytes as f64 / f64::from(1 << 20));
            extras.extend(megabytes.map(|peak| ("gpu_memory_mb".into(), peak.into())));
            extras.extend(self.measurer.scores(&sums));
            progress.current = Arc::new(extras);
        }
        (progress.position.step, progress.position.samples) = (number, step.samples.end);
        if let Period::Steps(steps) = self.experiment.checkpoint.every {
            progress.save_due |= number.is_multiple_of(steps);
        }
        if let Some(loss) = self.measurer.total_loss(&sums) {
            self.reporter.status().set(Cell::Loss, loss.to_bits());
            if number == 1 && loss.is_finite() {
                progress.first_loss = Some(loss);
            }
        }
        let end = Task::Announce { event: EventKind::StepEnd, phase: Some(Phase::Train) };
        let tasks = [step.is_announced.then_some(end), step.is_logged.then_some(Task::LogStep)];
        self.state.do_next(tasks.into_iter().flatten());
        Ok(())
    }
}
