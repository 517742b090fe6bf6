//! One batch through the model, its losses and metrics, and its two events: in any phase.

use std::ops::Range;

use orchestrator_config::options::training::Precision;
use orchestrator_config::seed;
use orchestrator_data::order::share;
use orchestrator_loader::Moment;
use orchestrator_protocol::status::Cell;
use orchestrator_store::number::Metrics;
use orchestrator_torch_ext::Autocast;
use orchestrator_vocabulary::{EventKind, Phase, SampleId};
use tch::{Device, Kind};

use super::Engine;
use crate::data::{Batch, Draw, Feed};
use crate::measure::{Losses, Measured, Pass, Rows};
use crate::plugins::{Outputs, Replies, Scene, StepView};
use crate::stop::Result;

/// A phase's samples, cut into global batches.
#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub split: &'a str,
    pub phase: Phase,
    pub samples: u64,
    pub size: u64,
}

impl Batches<'_> {
    /// The positions, in the phase's order, of the batch that starts at `start`.
    pub fn at(&self, start: u64) -> Range<u64> {
        start.min(self.samples)..(start + self.size).min(self.samples)
    }
}

/// The next batch, on its way to the GPU while that works on this one.
pub struct Ahead {
    /// The split, the epoch and the batch's start.
    key: (String, u64, u64),
    batch: Result<Batch>,
    /// What was posted while it was read.
    ids: Vec<SampleId>,
}

/// A batch that the model has worked on.
pub struct Forward<'a> {
    pub moment: Moment<'a>,
    pub pass: Pass<'a>,
    pub outputs: Outputs,
}

impl Engine {
    /// This rank's share of the batch that starts at `start`, and where that share starts.
    pub(super) fn fetch(&mut self, batches: Batches, start: u64) -> Result<(Batch, Rows)> {
        let (worker, epoch) = (self.worker, self.progress.position.epoch);
        worker.vault.park_if_frozen();
        worker.slot().set(Cell::SamplesDone, start);
        worker.slot().set(Cell::SamplesInPhase, batches.samples);
        let is_due = |Ahead { key, .. }: &mut Ahead| {
            (&*key.0, key.1, key.2) == (batches.split, epoch, start)
        };
        let batch = match self.ahead.take_if(is_due) {
            Some(Ahead { batch, ids, .. }) => {
                worker.slot().set_ids(&ids);
                batch
            }
            None => self.read(batches, start),
        }?;
        worker.slot().add(Cell::SamplesSeen, batch.ids.len() as u64);
        Ok((batch, Rows::at(share(batches.at(start), worker.rank, worker.world_size).start)))
    }

    /// Call it when the GPU has work. A failure is kept until that batch is due, so that the step
    /// in progress still commits.
    pub(super) fn fetch_ahead(&mut self, batches: Batches, start: u64, current: &Batch) {
        if self.group.device() != Device::Cpu && start < batches.samples {
            let key = (batches.split.to_owned(), self.progress.position.epoch, start);
            let batch = self.read(batches, start);
            self.ahead = Some(Ahead { key, batch, ids: self.worker.slot().ids() });
            self.worker.slot().set_ids(&current.ids);
        }
    }

    fn read(&mut self, batches: Batches, start: u64) -> Result<Batch> {
        let (worker, sampler) = (self.worker, &self.sampler);
        let indices = |start| {
            let own = share(batches.at(start), worker.rank, worker.world_size);
            own.map(|position| sampler.index(batches.phase, position)).collect::<Vec<_>>()
        };
        let draw = Draw {
            phase: batches.phase,
            epoch: self.progress.position.epoch,
            seed: self.experiment.seed,
        };
        self.feed.fetch(batches.split, &indices(start), draw, || {
            indices(start + Feed::AHEAD * batches.size)
        })
    }

    pub(super) fn begin_batch<'a>(
        &self,
        moment: Moment<'a>,
        prescale: Option<f64>,
        batch: &Batch,
        replies: &mut Replies,
    ) -> Result<Forward<'a>> {
        let phase = moment.phase.unwrap_or(Phase::Test);
        let scene = Scene { batch: Some(batch), ..Scene::default() };
        let start = Moment { event: Some(EventKind::BatchStart), ..moment };
        self.deliver_locally(&start, scene, Metrics::new, replies)?;

        // Evaluation draws the same numbers whenever it runs, so that it gives the same score.
        let step = if phase == Phase::Train { moment.step } else { 0 };
        let seed = seed::derive(
            self.experiment.seed,
            moment.stage.unwrap_or("batch"),
            &[step, moment.batch],
        );
        tch::manual_seed(seed::derive(seed, "rank", &[self.worker.rank.into()]) as i64);
        let outputs = self.model_step(&moment, batch)?;
        Ok(Forward { moment, pass: Pass { phase, stage: moment.stage, prescale, seed }, outputs })
    }

    pub(super) fn end_batch(
        &self,
        Forward { moment, pass, outputs }: &Forward,
        losses: Losses,
        (batch, rows): (&Batch, &mut Rows),
        replies: &mut Replies,
    ) -> Result<Measured> {
        let measured = self.measurer.measure(*pass, losses, (batch, outputs), rows)?;
        let end = Moment { event: Some(EventKind::BatchEnd), ..*moment };
        let scene =
            Scene { batch: Some(batch), outputs: Some(&outputs.fields), ..Scene::default() };
        self.deliver_locally(&end, scene, || self.measurer.scores(&measured.tallies), replies)?;
        self.worker.slot().heartbeat();
        Ok(measured)
    }

    /// A rank with no samples doesn't call the model.
    pub(super) fn model_step(&self, moment: &Moment, batch: &Batch) -> Result<Outputs> {
        let (experiment, media) = (self.experiment, self.recorder.at(moment));
        let mut view = StepView { batch, experiment, media, outputs: Outputs::default() };
        let half = match self.experiment.training.precision {
            Precision::Fp32 => None,
            Precision::Bf16 => Some(Kind::BFloat16),
            Precision::Fp16 => Some(Kind::Half),
        };
        let _autocast =
            half.map(|kind| Autocast::enter(self.group.device(), Some(kind))).transpose()?;
        for model in self.subscribers.model().iter().filter(|_| !batch.ids.is_empty()) {
            model.call(&self.worker.vault, |instance| instance.work(moment, &mut view))?;
        }
        Ok(view.outputs)
    }

    /// Says on the board where this rank is.
    pub(super) fn post(&self, phase: Option<Phase>, step: u64) {
        let slot = self.worker.slot();
        slot.set(Cell::Phase, phase.map_or(0, |phase| phase as u64));
        slot.set(Cell::Step, step);
        slot.set(Cell::Epoch, self.progress.position.epoch);
    }
}
