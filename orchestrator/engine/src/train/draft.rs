//! What a step builds up before it is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use orchestrator_store::number::Metrics;
use orchestrator_store::rows::Block;
use orchestrator_store::sums::MetricSums;
use orchestrator_vocabulary::SampleId;
use serde::{Deserialize, Serialize};

use super::clock::Due;
use crate::input::{Batches, Input};
use crate::measure::{Measured, Rows};
use crate::parts::{Batch, Gradients, Moment, Replies, Reporter, Result};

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
    pub kept: BTreeMap<u64, (Batch, Rows)>,
    pub outcome: Outcome<'a>,
}

/// Of all ranks, and the same on each.
#[derive(Default)]
pub struct Outcome<'a> {
    pub sums: MetricSums,
    pub blocks: Vec<Block>,
    /// Rates and gradient norms.
    pub extras: Metrics,
    /// The optimizers whose update was left out.
    pub skipped: BTreeSet<&'a str>,
    pub overflowed: bool,
}

/// This rank's work in one stage, before the reduction.
#[derive(Default)]
pub struct Local {
    pub gradients: Gradients,
    pub sent: StepMetadata,
    /// The first batch whose loss wasn't finite.
    pub culprits: Option<Vec<SampleId>>,
}

/// What rides with a rank's gradients.
#[derive(Default, Serialize, Deserialize)]
pub struct StepMetadata {
    pub sums: MetricSums,
    pub replies: Replies,
    pub blocks: Vec<Block>,
    pub due: Due,
}

impl<'a> Step<'a> {
    /// Whether anyone will see its metrics.
    pub fn is_reported(&self) -> bool {
        self.is_announced || self.is_logged
    }

    pub fn batch_starts(&self) -> impl Iterator<Item = u64> + use<> {
        self.samples.clone().step_by(self.batches.size as usize)
    }

    pub fn is_last_batch(&self, start: u64) -> bool {
        start + self.batches.size >= self.samples.end
    }

    pub fn moment_of(&self, stage: Option<&'a str>, start: u64) -> Moment<'a> {
        let batch = start / self.batches.size + 1;
        Moment { stage, batch, count: batch, ..self.moment }
    }

    pub fn batch(
        &mut self,
        start: u64,
        input: &mut Input,
        reporter: &dyn Reporter,
    ) -> Result<(Batch, Rows)> {
        match self.kept.remove(&start) {
            Some((batch, rows)) => {
                reporter.status().set_ids(&batch.ids);
                Ok((batch, rows))
            }
            None => input.fetch(self.batches, start).map(|(batch, at)| (batch, Rows::at(at))),
        }
    }

    /// Only the first stage reads.
    pub fn prefetch(&self, stage: usize, start: u64, current: &Batch, input: &mut Input) {
        if self.stages.first() == Some(&stage) {
            input.prefetch(self.batches, start + self.batches.size, current);
        }
    }

    /// After the last stage, gives the batch's rows instead.
    pub fn keep_for_later(
        &mut self,
        stage: usize,
        start: u64,
        batch: Batch,
        rows: Rows,
    ) -> Option<Block> {
        if self.stages.last() == Some(&stage) {
            return rows.into_block();
        }
        self.kept.insert(start, (batch, rows));
        None
    }
}

impl Local {
    pub fn add(&mut self, measured: Measured, batch: &Batch) -> Result<()> {
        self.gradients.weigh(measured.weights);
        if !measured.sums.losses.values().all(|loss| loss.is_finite()) {
            self.culprits.get_or_insert_with(|| batch.ids.clone());
        }
        Ok(self.sent.sums.add(&measured.sums)?)
    }
}
