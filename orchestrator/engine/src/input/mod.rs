//! From a position in a phase to this rank's share of a batch, on its device.

mod sampler;

use std::ops::Range;

use orchestrator_data::order::share;
use orchestrator_protocol::status::Cell;
use orchestrator_vocabulary::{Phase, SampleId};

use crate::parts::{Batch, Data, Draw, Reporter, Result, Upcoming};
pub use sampler::Sampler;

/// A phase's samples, cut into global batches.
#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub split: &'a str,
    pub draw: Draw,
    pub samples: u64,
    pub size: u64,
}

pub struct Input<'a> {
    pub data: Data,
    pub sampler: Sampler,
    world_size: u32,
    gpu: Option<u32>,
    ahead: Option<Ahead>,
    reporter: &'a dyn Reporter,
}

/// The next batch, on its way to the GPU while that works on this one.
struct Ahead {
    /// The split, the epoch and the batch's start.
    key: (String, u64, u64),
    batch: Result<Batch>,
    /// What was reported while it was read.
    ids: Vec<SampleId>,
}

impl<'a> Input<'a> {
    pub fn new(data: Data, world_size: u32, gpu: Option<u32>, reporter: &'a dyn Reporter) -> Self {
        Self { data, sampler: Sampler::default(), world_size, gpu, ahead: None, reporter }
    }

    /// This rank's share of the batch that starts at `start`, and where that share starts.
    pub fn fetch(&mut self, batches: Batches, start: u64) -> Result<(Batch, u64)> {
        let status = self.reporter.status();
        status.set(Cell::SamplesDone, start);
        status.set(Cell::SamplesInPhase, batches.samples);
        let is_due = |Ahead { key, .. }: &mut Ahead| {
            (&*key.0, key.1, key.2) == (batches.split, batches.draw.epoch, start)
        };
        let batch = match self.ahead.take_if(is_due) {
            Some(Ahead { batch, ids, .. }) => {
                status.set_ids(&ids);
                batch
            }
            None => self.read(batches, start),
        }?;
        status.add(Cell::SamplesSeen, batch.ids.len() as u64);
        Ok((batch, own_share(batches, start, self.reporter.rank(), self.world_size).start))
    }

    /// Call it when the GPU has work. A failure is kept until that batch is due, so that the step
    /// in progress still commits.
    pub fn prefetch(&mut self, batches: Batches, start: u64, current: &Batch) {
        if self.gpu.is_some() && start < batches.samples {
            let key = (batches.split.to_owned(), batches.draw.epoch, start);
            let (batch, status) = (self.read(batches, start), self.reporter.status());
            self.ahead = Some(Ahead { key, batch, ids: status.ids() });
            status.set_ids(&current.ids);
        }
    }

    /// A split's first samples, whole on every rank.
    pub fn first(&mut self, split: &str, samples: u64, draw: Draw) -> Result<Batch> {
        let indices = Vec::from_iter(0..samples.min(self.data.samples(split)));
        load(&mut self.data, split, (&indices, &|_| Vec::new()), draw, self.gpu, self.reporter)
    }

    fn read(&mut self, batches: Batches, start: u64) -> Result<Batch> {
        let indices = |start| {
            let own = own_share(batches, start, self.reporter.rank(), self.world_size);
            Vec::from_iter(own.map(|position| self.sampler.index(batches.draw.phase, position)))
        };
        let upcoming = |further| indices(start + further * batches.size);
        let Batches { split, draw, .. } = batches;
        load(&mut self.data, split, (&indices(start), &upcoming), draw, self.gpu, self.reporter)
    }
}

/// Positions in the phase's order.
fn own_share(batches: Batches, start: u64, rank: u32, world_size: u32) -> Range<u64> {
    share(start.min(batches.samples)..(start + batches.size).min(batches.samples), rank, world_size)
}

/// Reports the samples' ids before it reads them, so that a crash in a reader names them too.
fn load(
    data: &mut Data,
    split: &str,
    (indices, upcoming): (&[u64], Upcoming),
    draw: Draw,
    gpu: Option<u32>,
    reporter: &dyn Reporter,
) -> Result<Batch> {
    let Some(source) = data.splits.get_mut(split).filter(|_| !indices.is_empty()) else {
        reporter.status().set_ids(&[]);
        return Ok(Batch::default());
    };
    let ids = Vec::from_iter(indices.iter().map(|index| source.id(*index)));
    reporter.status().set_ids(&ids);
    let mut batch = source.read_in_turn(indices, ids, draw, upcoming)?;
    // The source may have named them.
    if matches!(batch.ids.first(), Some(SampleId::Name(_))) {
        reporter.status().set_ids(&batch.ids);
    }
    gpu.into_iter().try_for_each(|gpu| batch.upload(gpu))?;
    Ok(batch)
}

/// Any split but `valid` is evaluated as a test.
pub fn phase_of(split: &str) -> Phase {
    if split == "valid" { Phase::Valid } else { Phase::Test }
}
