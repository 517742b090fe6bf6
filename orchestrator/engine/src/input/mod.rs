//! From a position in a phase to a shard of a batch, on its device.

mod batches;
mod sampler;

use std::collections::HashSet;
use std::time::Instant;

use orchestrator_protocol::status::Cell;
use orchestrator_torch_ext::cuda;
use orchestrator_vocabulary::{Phase, SampleId};

use crate::parts::{Batch, Data, Draw, Reporter, Result, Upcoming};
pub use batches::{Batches, Piece};
pub use sampler::{Sampler, class_of_each};

pub struct Input<'a> {
    pub data: Data,
    pub sampler: Sampler,
    gpu: Option<u32>,
    ahead: Option<Ahead>,
    /// What has been said of bad samples, which come again in every epoch.
    told: HashSet<String>,
    reporter: &'a dyn Reporter,
}

/// The next batch, on its way to the GPU while that works on this one.
struct Ahead {
    /// With the split and the epoch.
    key: (String, u64, Piece),
    batch: Result<Batch>,
    /// What was reported while it was read.
    ids: Vec<SampleId>,
}

impl<'a> Input<'a> {
    pub fn new(data: Data, gpu: Option<u32>, reporter: &'a dyn Reporter) -> Self {
        Self { data, sampler: Sampler::default(), gpu, ahead: None, told: HashSet::new(), reporter }
    }

    /// Each piece is read by itself: it is padded alone, and its memory is aligned alike on any rank.
    pub fn fetch(&mut self, batches: Batches, piece: Piece) -> Result<Batch> {
        let status = self.reporter.status();
        status.set(Cell::SamplesDone, batches.done_before(piece));
        status.set(Cell::SamplesInPhase, batches.samples);
        let is_due = |Ahead { key, .. }: &mut Ahead| {
            (&*key.0, key.1, key.2) == (batches.split, batches.draw.epoch, piece)
        };
        let batch = match self.ahead.take_if(is_due) {
            Some(Ahead { batch, ids, .. }) => {
                status.set_ids(&ids);
                batch
            }
            None => self.read(batches, piece),
        }?;
        for why in batch.skipped.iter().flatten().filter(|why| self.told.insert((*why).clone())) {
            self.reporter.warn(format!("skipped a sample of data.{}: {why}", batches.split));
        }
        // Only now, so that the last update didn't wait for the copy.
        self.gpu.into_iter().try_for_each(cuda::follow_uploads)?;
        status.add(Cell::SamplesSeen, batch.ids.len() as u64);
        Ok(batch)
    }

    /// Call it when the GPU has work. A failure is kept until that batch is due, so that the step
    /// in progress still commits.
    pub fn prefetch(&mut self, batches: Batches, after: Piece, current: &Batch) {
        if let Some(piece) = self.gpu.and_then(|_| batches.onwards(after).nth(1)) {
            let key = (batches.split.to_owned(), batches.draw.epoch, piece);
            let (batch, status) = (self.read(batches, piece), self.reporter.status());
            self.ahead = Some(Ahead { key, batch, ids: status.ids() });
            status.set_ids(&current.ids);
        }
    }

    /// A split's first samples that can be read, whole on every rank.
    pub fn first(&mut self, split: &str, samples: u64, draw: Draw) -> Result<Batch> {
        let (len, mut batch) = (self.data.samples(split), Batch::default());
        for start in 0..=len.saturating_sub(samples) {
            let indices = Vec::from_iter(start..len.min(start + samples));
            batch = load(
                &mut self.data,
                split,
                (&indices, &|_| Vec::new()),
                draw,
                self.gpu,
                self.reporter,
            )?;
            if batch.ids.len() == indices.len() {
                break;
            }
        }
        self.gpu.into_iter().try_for_each(cuda::follow_uploads)?;
        Ok(batch)
    }

    fn read(&mut self, batches: Batches, piece: Piece) -> Result<Batch> {
        let Batches { split, draw, .. } = batches;
        let indices = |piece| {
            Vec::from_iter(batches.positions(piece).map(|at| self.sampler.index(draw.phase, at)))
        };
        let upcoming =
            |further| batches.onwards(piece).nth(further as usize).map(indices).unwrap_or_default();
        load(&mut self.data, split, (&indices(piece), &upcoming), draw, self.gpu, self.reporter)
    }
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
    let (_range, start) = (orchestrator_profiler::range(c"data"), Instant::now());
    let ids = Vec::from_iter(indices.iter().map(|index| source.id(*index)));
    reporter.status().set_ids(&ids);
    let mut batch = source.read_in_turn(indices, ids, draw, upcoming)?;
    // The source may have named them.
    if matches!(batch.ids.first(), Some(SampleId::Name(_))) {
        reporter.status().set_ids(&batch.ids);
    }
    gpu.into_iter().try_for_each(|gpu| batch.upload(gpu))?;
    reporter.status().add_time(Cell::DataNanos, start);
    Ok(batch)
}

/// Any split but `valid` is evaluated as a test.
pub fn phase_of(split: &str) -> Phase {
    if split == "valid" { Phase::Valid } else { Phase::Test }
}
