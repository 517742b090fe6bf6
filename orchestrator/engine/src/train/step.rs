//! One step: for each stage, accumulate and reduce; `update` has the rest.

use std::sync::Arc;
use std::time::Duration;

use orchestrator_config::options::training::{OnNonFinite, Precision};
use orchestrator_config::options::units::Period;
use orchestrator_loader::Moment;
use orchestrator_protocol::message::Job;
use orchestrator_protocol::status::Cell;
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::Task;
use orchestrator_store::result::StopReason;
use orchestrator_store::rows::Block;
use orchestrator_store::sums::{Mean, MetricSums, add_mean, add_means};
use orchestrator_vocabulary::{EventKind, Phase, SampleId};
use serde::{Deserialize, Serialize};

use super::Engine;
use super::batch::Batches;
use super::update::{Update, Verdict};
use crate::data::Batch;
use crate::measure::Rows;
use crate::plugins::Replies;
use crate::reduce::Gradients;
use crate::stop::Result;

/// `checkpoint.every = "auto"` saves at least this often.
const LONGEST_UNSAVED: Duration = Duration::from_secs(15 * 60);

/// What rides with a rank's gradients.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    tallies: MetricSums,
    replies: Replies,
    blocks: Vec<Block>,
    /// Rank 0's counts: clocks differ, and decisions must not.
    clock: Clock,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Clock {
    time_is_up: bool,
    save_is_due: bool,
}

/// What a step's stages build up.
pub(super) struct Step {
    pub number: u64,
    pub tallies: MetricSums,
    /// Rates and gradient norms.
    pub extras: Metrics,
    /// Whether anyone will see its metrics.
    pub is_reported: bool,
    /// The optimizers whose update was left out.
    pub skipped: Vec<usize>,
    pub overflowed: bool,
    samples: u64,
    /// Kept between stages, which all see the same batches.
    batches: Vec<Option<(Batch, Rows)>>,
    blocks: Vec<Block>,
}

impl Engine {
    pub(super) fn step(&mut self) -> Result<()> {
        let (training, position) = (&self.experiment.training, self.progress.position);
        self.order_epoch()?;
        let number = position.step + 1;
        self.post(Some(Phase::Train), number);
        let is_announced = self.is_wanted(&Moment {
            step: number,
            count: number,
            ..self.moment(EventKind::StepEnd, Some(Phase::Train))
        });
        let is_logged = number.is_multiple_of(training.log_every);
        let samples = training.samples_per_step().min(self.course.epoch_samples - position.samples);
        let mut step = Step {
            number,
            tallies: MetricSums::default(),
            extras: Metrics::new(),
            is_reported: is_announced || is_logged,
            skipped: Vec::new(),
            overflowed: false,
            samples,
            batches: (0..samples.div_ceil(training.batch_size)).map(|_| None).collect(),
            blocks: Vec::new(),
        };

        let trains = |index: &usize| {
            let stage = self.optimizers.stages[*index].options;
            stage.is_none_or(|stage| {
                stage.trains_in(number) && !self.progress.frozen_stages.contains(&stage.name)
            })
        };
        let stages: Vec<usize> = (0..self.optimizers.stages.len()).filter(trains).collect();
        if stages.is_empty() {
            let clocks = self.group.exchange(self.clock())?;
            self.heed(clocks[0]);
        }
        let mut update = None;
        for stage in &stages {
            update.take().map_or(Ok(()), |earlier| self.update(earlier))?;
            update = self.train_stage(*stage, Some(stage) == stages.last(), &mut step)?;
        }
        // What can fail goes first: once the update has begun, there is no commit to save.
        self.record(&mut step)?;
        update.map_or(Ok(()), |last| self.update(last))?;
        self.conclude(step)?;
        let announcement = Task::Announce { event: EventKind::StepEnd, phase: Some(Phase::Train) };
        self.next(
            [is_announced.then_some(announcement), is_logged.then_some(Task::LogStep)]
                .into_iter()
                .flatten(),
        );
        self.commit(true)
    }

    /// Gives the stage's update, unless that is to be skipped.
    fn train_stage(
        &mut self,
        stage: usize,
        is_last: bool,
        step: &mut Step,
    ) -> Result<Option<Update>> {
        let training = &self.experiment.training;
        let batches = Batches {
            split: "train",
            phase: Phase::Train,
            samples: self.course.epoch_samples,
            size: training.batch_size,
        };
        let loss_scale = if training.precision == Precision::Fp16 {
            self.progress.loss_scale.scale
        } else {
            1.0
        };
        // Raw sums would overflow fp16, and the true weight is known only after the reduction.
        let prescale = loss_scale / step.samples as f64;
        let (mut gradients, mut note) = (Gradients::default(), Note::default());
        let mut culprits: Option<Vec<SampleId>> = None;
        let mut moment = Moment {
            event: None,
            step: step.number,
            count: step.number,
            stage: self.optimizers.stages[stage].name(),
            ..self.moment(EventKind::StepEnd, Some(Phase::Train))
        };

        let is_first = step.batches.iter().all(Option::is_none);
        let end = self.progress.position.samples + step.samples;
        for (kept, start) in step
            .batches
            .iter_mut()
            .zip((self.progress.position.samples..).step_by(batches.size as usize))
        {
            let (batch, mut rows) = match kept.take() {
                Some((batch, rows)) => {
                    self.worker.slot().set_ids(&batch.ids);
                    (batch, rows)
                }
                None => self.fetch(batches, start)?,
            };
            moment.batch = start / batches.size + 1;
            let now = Moment { count: moment.batch, ..moment };
            let forward = self.begin_batch(now, Some(prescale), &batch, &mut note.replies)?;
            let mut losses = self.measurer.apply_losses(
                &self.group,
                forward.pass,
                (&batch, &forward.outputs),
            )?;
            let (plan, next) = (&self.optimizers.stages[stage], start + batches.size);
            let last = (next >= end).then_some(&plan.reducer);
            gradients.accumulate(std::mem::take(&mut losses.sums), &plan.parameters, last)?;
            if is_first {
                self.fetch_ahead(batches, next, &batch);
            }
            let measured =
                self.end_batch(&forward, losses, (&batch, &mut rows), &mut note.replies)?;
            gradients.weigh(measured.weights);
            if !measured.tallies.losses.values().all(|loss| loss.is_finite()) {
                culprits.get_or_insert_with(|| batch.ids.clone());
            }
            note.tallies.add(&measured.tallies)?;
            match is_last {
                true => note.blocks.extend(rows.into_block()),
                false => *kept = Some((batch, rows)),
            }
        }
        culprits.into_iter().for_each(|ids| self.worker.slot().set_ids(&ids));
        self.report_model_state(&mut note.replies)?;
        note.clock = self.clock();

        let plan = &mut self.optimizers.stages[stage];
        let (reduced, notes) = plan.reducer.reduce(
            &self.group,
            &mut gradients,
            note,
            &plan.parameters,
            &self.weights,
        )?;
        let (own, gradients) = (gradients, reduced.normalised(prescale, plan.parameters.len())?);
        self.heed(notes[0].clock);
        let verdict =
            self.judge(notes.iter().map(|note| &note.tallies), (own, &gradients), stage, step)?;

        let (mut tallies, mut replies) = (MetricSums::default(), Vec::new());
        for note in notes {
            tallies.add(&note.tallies)?;
            replies.push(note.replies);
            step.blocks.extend(note.blocks.into_iter().filter(|_| verdict != Verdict::BadLoss));
        }
        add_means(&mut tallies.scalars, &self.apply(Replies::merge(replies))?);
        if verdict != Verdict::BadLoss {
            step.tallies.add(&tallies)?;
        }
        let mut update = None;
        if verdict == Verdict::Sound {
            update = self.prepare(
                Update { stage, gradients, moment: Moment { batch: 0, ..moment } },
                step,
            )?;
        }
        if update.is_none() {
            step.skipped.extend(&self.optimizers.stages[stage].members);
        }
        Ok(update)
    }

    /// Adds the step to the epoch's rows and sums.
    fn record(&mut self, step: &mut Step) -> Result<()> {
        let training = &self.experiment.training;
        if training.on_non_finite == OnNonFinite::Skip || training.precision == Precision::Fp16 {
            let skipped = Mean::new(f64::from(!step.skipped.is_empty()), 1.0);
            add_mean(&mut step.tallies.scalars, "skipped", skipped);
        }
        step.blocks.iter().try_for_each(|block| self.rows.append(block))?;
        Ok(Arc::make_mut(&mut self.progress.running).add(&step.tallies)?)
    }

    /// Moves the state past the step. No plugin runs between here and the commit.
    fn conclude(&mut self, mut step: Step) -> Result<()> {
        let training = &self.experiment.training;
        if let Some(decay) = training.ema {
            self.worker.vault.begin_update();
            self.weights.average(decay, step.number)?;
        }
        if training.precision == Precision::Fp16 {
            step.extras.insert("loss_scale".into(), self.progress.loss_scale.scale.into());
            self.progress.loss_scale = self.progress.loss_scale.after(step.overflowed);
        }
        for (_, member) in self
            .optimizers
            .members
            .iter()
            .enumerate()
            .filter(|(index, _)| step.skipped.contains(index))
        {
            self.progress.schedules.entry(member.name.to_owned()).or_default().skipped += 1;
        }
        if step.is_reported {
            step.extras.extend(self.measurer.scores(&step.tallies));
            self.progress.current = Arc::new(step.extras);
        }
        self.progress.position.step = step.number;
        self.progress.position.samples += step.samples;
        if let Period::Steps(steps) = self.experiment.checkpoint.every {
            self.progress.save_due |= step.number.is_multiple_of(steps);
        }
        if let Some(loss) = self.measurer.total_loss(&step.tallies) {
            self.worker.slot().set(Cell::Loss, loss.to_bits());
            if step.number == 1 && loss.is_finite() {
                self.progress.first_loss = Some(loss);
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        let spent = if let Job::Train { spent, .. } = self.worker.assignment.job {
            spent
        } else {
            Duration::ZERO
        };
        let unsaved = match self.experiment.checkpoint.every {
            Period::Auto => Some(LONGEST_UNSAVED),
            Period::Time(period) => Some(period),
            _ => None,
        };
        Clock {
            time_is_up: self
                .experiment
                .training
                .max_time
                .is_some_and(|most| spent + self.started.elapsed() >= most.0),
            save_is_due: unsaved.is_some_and(|most| self.last_save.elapsed() >= most),
        }
    }

    fn heed(&mut self, clock: Clock) {
        self.progress.stop = self.progress.stop.or(clock.time_is_up.then_some(StopReason::MaxTime));
        self.progress.save_due |= clock.save_is_due;
    }
}
