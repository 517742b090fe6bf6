//! What a step builds up before it is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use orchestrator_store::number::Metrics;
use orchestrator_store::rows::Block;
use orchestrator_store::sums::MetricSums;
use orchestrator_vocabulary::SampleId;
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use super::clock::Due;
use crate::input::{Batches, Input, Piece};
use crate::measure::{Pending, Rows};
use crate::parts::{
    Batch, Gpus, Gradients, Moment, Replies, Reporter, Result, Shards, kind_of_sums,
};

pub struct Step<'a> {
    pub moment: Moment<'a>,
    pub batches: Batches<'a>,
    /// Its positions in the epoch's order.
    pub samples: Range<u64>,
    /// The indices of those that train in it.
    pub stages: Vec<usize>,
    /// Multiplies the sums of losses. Raw sums would overflow fp16, and the true weight is known
    /// only after the reduction.
    pub prescale: f64,
    pub is_announced: bool,
    pub is_logged: bool,
    /// Between stages, which all see the same batches.
    pub kept: BTreeMap<Piece, Batch>,
    pub rows: BTreeMap<Piece, Rows>,
    /// Of the frozen parameters, while no plugin can have changed them since.
    pub frozen_probe: Option<Tensor>,
    pub outcome: Outcome<'a>,
}

/// Of all ranks, and the same on each.
#[derive(Default)]
pub struct Outcome<'a> {
    pub sums: MetricSums,
    pub blocks: Vec<Block>,
    pub gpu_memory: Option<u64>,
    /// Rates and gradient norms.
    pub extras: Metrics,
    /// The optimizers whose update was left out.
    pub skipped: BTreeSet<&'a str>,
    pub overflowed: bool,
}

/// This rank's work in one stage, before the reduction.
#[derive(Default)]
pub struct Local {
    pub shards: BTreeMap<u32, Shard>,
    /// The gradients of the shards that are through, added up as far as whole subtrees allow.
    pub terms: Vec<Gradients>,
    subtrees: Vec<Range<u32>>,
}

#[derive(Default)]
pub struct Shard {
    pub gradients: Gradients,
    pub sent: ShardMetadata,
    /// Each with its samples, and what is measured of it.
    pub pieces: Vec<(Piece, Vec<SampleId>, Pending)>,
}

/// What rides with a rank's gradients.
#[derive(Serialize, Deserialize)]
pub struct StepMetadata {
    pub shards: Vec<ShardMetadata>,
    pub due: Due,
    /// Only rank 0's count.
    pub buffers_are_suspect: bool,
    /// The indices of the large buffers that it has changed.
    pub changed_buffers: Vec<usize>,
    /// The peak in bytes, in a step that is reported.
    pub gpu_memory: Option<u64>,
}

/// Every rank adds these up, in the order of the shards.
#[derive(Default, Serialize, Deserialize)]
pub struct ShardMetadata {
    pub sums: MetricSums,
    /// Of each weighting.
    pub weights: BTreeMap<String, f64>,
    pub replies: Replies,
    pub blocks: Vec<Block>,
}

impl<'a> Step<'a> {
    /// Whether anyone will see its metrics.
    pub fn is_reported(&self) -> bool {
        self.is_announced || self.is_logged
    }

    pub fn is_last_batch(&self, piece: Piece) -> bool {
        piece.start + self.batches.size >= self.samples.end
    }

    pub fn moment_of(&self, stage: Option<&'a str>, piece: Piece) -> (Moment<'a>, u32) {
        let batch = self.batches.number(piece);
        (Moment { stage, batch, count: batch, ..self.moment }, piece.shard)
    }

    pub fn batch(
        &mut self,
        piece: Piece,
        input: &mut Input,
        reporter: &dyn Reporter,
    ) -> Result<Batch> {
        let Some(batch) = self.kept.remove(&piece) else { return input.fetch(self.batches, piece) };
        reporter.status().set_ids(&batch.ids);
        Ok(batch)
    }

    pub fn rows(&mut self, piece: Piece) -> &mut Rows {
        self.rows.entry(piece).or_insert_with(|| Rows::at(self.batches.positions(piece).start))
    }

    /// Only the first stage reads.
    pub fn prefetch(&self, stage: usize, after: Piece, current: &Batch, input: &mut Input) {
        if self.stages.first() == Some(&stage) {
            input.prefetch(self.batches, after, current);
        }
    }

    /// Keeps it if a later stage needs it, and gives its samples.
    pub fn release(&mut self, stage: usize, piece: Piece, batch: Batch) -> Vec<SampleId> {
        if self.stages.last() == Some(&stage) {
            return batch.ids;
        }
        self.kept.entry(piece).or_insert(batch).ids.clone()
    }
}

impl Local {
    pub fn shard(&mut self, shard: u32) -> &mut Shard {
        self.shards.entry(shard).or_default()
    }

    /// Makes a term of a shard that is through. They come in their order.
    pub fn add_up(
        &mut self,
        shard: u32,
        of: Shards,
        parameters: &[Tensor],
        at: Device,
    ) -> Result<()> {
        let (mut term, mut subtree) =
            (std::mem::take(&mut self.shard(shard).gradients), shard..shard + 1);
        if of.are_fixed {
            term.convert(at, kind_of_sums(parameters));
        }
        while let Some(left) =
            self.subtrees.pop_if(|left| of.is_subtree(&(left.start..subtree.end)))
        {
            let mut sum = self.terms.pop().unwrap_or_default();
            sum.add(term)?;
            (term, subtree.start) = (sum, left.start);
        }
        self.terms.push(term);
        self.subtrees.push(subtree);
        Ok(())
    }

    /// Reads the batches' numbers. The status then names the first batch that is at fault.
    pub fn read(
        &mut self,
        (stage, step): (usize, &mut Step),
        gpus: &Gpus,
        reporter: &dyn Reporter,
    ) -> Result<Vec<ShardMetadata>> {
        let (mut shards, mut culprits) = (Vec::new(), None);
        for Shard { mut sent, pieces, .. } in std::mem::take(&mut self.shards).into_values() {
            for (piece, ids, pending) in pieces {
                let measured = pending.finish(gpus, step.rows(piece));
                let measured = measured.inspect_err(|_| reporter.status().set_ids(&ids))?;
                for (weighting, weight) in measured.weights {
                    *sent.weights.entry(weighting).or_default() += weight;
                }
                if !measured.sums.losses.values().all(|loss| loss.is_finite()) {
                    culprits.get_or_insert(ids);
                }
                sent.sums.absorb(measured.sums)?;
                if step.stages.last() == Some(&stage) {
                    sent.blocks.extend(step.rows.remove(&piece).and_then(Rows::into_block));
                }
            }
            shards.push(sent);
        }
        culprits.into_iter().for_each(|ids| reporter.status().set_ids(&ids));
        Ok(shards)
    }
}
