//! One training step.

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_config::options::training::{OnNonFinite, Precision};
use orchestrator_config::options::units::Period;
use orchestrator_protocol::status::Cell;

use orchestrator_store::progress::Task;

use orchestrator_store::sums::{Mean, MetricSums, add_mean, add_means};
use orchestrator_vocabulary::{EventKind, Phase, listing};

use super::Trainer;
use super::draft::{Local, Outcome, Step};
use crate::input::Batches;

use crate::optimize::{Checker, Update, Verdict, clip, gradient_norms, non_finite};
use crate::parts::{Draw, EventData, Moment, Replies, Result};

impl<'a> Trainer<'a> {
    pub(super) fn step(&mut self) -> Result<()> {
        let (mut step, mut update) = (self.begin_step()?, None);
        for stage in step.stages.clone() {
            // Each stage sees the weights that the one before it left.
            self.optimizers.apply(update.take(), &self.state)?;
            let (plan, mut local) = (&self.optimizers.stages[stage], Local::default());
            let Self { state, input, plugins, measurer, sync, reporter, .. } = self;
            for start in step.batch_starts() {
                state.committed.park_if_frozen();
                let (batch, mut rows) = step.batch(start, input, *reporter)?;
                let moment = step.moment_of(plan.name(), start);
                let forward = plugins.forward(state, moment, batch, &mut local.sent.replies)?;
                let mut losses = measurer.losses(&forward, Some(step.prescale), *sync)?;
                let (sums, is_last) = (losses.take_sums(), step.is_last_batch(start));
                sync.backward(&mut local.gradients, sums, &plan.trainable, is_last)?;
                plugins.after_backward(state)?;
                step.prefetch(stage, start, &forward.batch, input);
                let measured = measurer.measure(&forward, losses, &mut rows)?;
                let scores = || measurer.scores(&measured.sums);
                plugins.batch_end(state, &forward, scores, &mut local.sent.replies)?;
                local.add(measured, &forward.batch)?;
                local.sent.blocks.extend(step.keep_for_later(stage, start, forward.batch, rows));
            }
            update = self.reduce(stage, local, &mut step)?; // None unless all is finite.
            update = self.gradients_ready(update, &mut step)?;
            self.clip(stage, update.as_ref(), &mut step)?;
        }
        // What can fail goes first: once the update has begun, there is no commit to save.
        self.record(&mut step)?;
        self.optimizers.apply(update, &self.state)?;
        self.state.save_lazy_states()?;
        self.advance(step)?;
        self.state.commit(true)
    }

    fn begin_step(&mut self) -> Result<Step<'a>> {
        let (training, progress) = (&self.experiment.training, &self.state.progress);
        let (position, number) = (progress.position, progress.position.step + 1);
        self.input.sampler.order_epoch(position.epoch, self.experiment)?;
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
            },
            samples: position.samples..position.samples + samples,
            stages: self.optimizers.stages_due(progress),
            prescale: if is_scaled { progress.loss_scale.scale } else { 1.0 } / samples as f64,
            is_announced: self.plugins.is_wanted(&end),
            is_logged: number.is_multiple_of(training.log_every),
            kept: BTreeMap::new(),
            outcome: Outcome::default(),
        };
        if step.stages.is_empty() {
            self.sync.all_gather(self.clock.due())?[0].apply(&mut self.state.progress);
        }
        Ok(step)
    }

    /// The step's one collective, and the check that follows it.
    fn reduce(
        &mut self,
        stage: usize,
        local: Local,
        step: &mut Step<'a>,
    ) -> Result<Option<Update<'a>>> {
        let Local { gradients: mut own, mut sent, culprits } = local;
        culprits.into_iter().for_each(|ids| self.reporter.status().set_ids(&ids));
        self.plugins.report_model_state(&self.state, &mut sent.replies)?;
        sent.due = self.clock.due();
        let plan = &self.optimizers.stages[stage];
        let (sum, ranks) =
            self.sync.reduce(&mut own, &plan.trainable, &self.state.weights, sent)?;
        let gradients = sum.normalised(step.prescale, plan.trainable.parameters.len())?;
        ranks[0].due.apply(&mut self.state.progress);
        let (each, named) =
            (ranks.iter().map(|rank| &rank.sums), (&*plan.trainable.names, &*gradients));
        let verdict = self.checker().judge(each, named, own, self.sync)?;

        let (mut sums, mut replies, mut blocks) = (MetricSums::default(), Vec::new(), Vec::new());
        for rank in ranks {
            sums.add(&rank.sums)?;
            replies.push(rank.replies);
            blocks.extend(rank.blocks);
        }
        add_means(
            &mut sums.scalars,
            &self.plugins.apply(&mut self.state, Replies::merge(replies))?,
        );
        if verdict != Verdict::BadLoss {
            step.outcome.sums.add(&sums)?;
            step.outcome.blocks.extend(blocks);
        }
        step.outcome.overflowed |= verdict == Verdict::Overflow;
        let moment = Moment { stage: plan.name(), ..step.moment };
        let update = (verdict == Verdict::Sound).then_some(Update { stage, gradients, moment });
        update.iter().for_each(|update| self.warn_if_out_of_reach(update, &step.outcome.sums));
        Ok(update)
    }

    /// Plugins may change the gradients, so they are checked again.
    fn gradients_ready(
        &mut self,
        update: Option<Update<'a>>,
        step: &mut Step,
    ) -> Result<Option<Update<'a>>> {
        let Some(Update { stage, gradients, moment }) = &update else { return Ok(None) };
        let ready = Moment { event: Some(EventKind::GradientsReady), ..*moment };
        if !self.plugins.is_subscribed(&ready) {
            return Ok(update);
        }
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
            let named = (&*plan.trainable.names, &**gradients);
            extras.extend(gradient_norms(named, plan.name(), training.log_grad_norm)?);
        }
        training.clip.iter().try_for_each(|options| clip(gradients, options))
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
        let Outcome { sums, mut extras, skipped, overflowed, .. } = step.outcome;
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

    fn checker(&self) -> Checker<'_> {
        let (training, progress) = (&self.experiment.training, &self.state.progress);
        Checker { training, progress, reporter: self.reporter }
    }

    /// Not an error, since a model may use some of its parameters only now and then.
    fn warn_if_out_of_reach(&mut self, update: &Update, sums: &MetricSums) {
        let plan = &mut self.optimizers.stages[update.stage];
        if plan.has_trained || sums.losses.values().all(|loss| loss.value().is_none()) {
            return;
        }
        plan.has_trained = true;
        if update.gradients.iter().all(Option::is_none) {
            self.reporter.warn_for_all(format!(
                "in step {}, no loss depends on any of {}; check `match`, and what the model \
                 detaches",
                update.moment.step,
                listing(&plan.trainable.names)
            ));
        }
    }
}
