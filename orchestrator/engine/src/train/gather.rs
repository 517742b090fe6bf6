//! Bringing a phase's per-sample rows to rank 0, and what is derived from them there.

use std::cell::LazyCell;

use orchestrator_store::number::Metrics;
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_vocabulary::{EventKind, Phase};

use super::Trainer;
use crate::parts::{Draw, EventData, Gathered, GradientSync, Replies, Reporter, Result, readings};

/// Rows travel in rounds of about this many bytes a rank, so memory doesn't grow with the split.
const ROUND_BYTES: u64 = 4 << 20;

/// Rank 0's log gets every other rank's rows.
pub(super) fn gather(
    rows: &mut RowLog,
    sync: &dyn GradientSync,
    reporter: &dyn Reporter,
) -> Result<()> {
    let is_sink = sync.rank() == 0;
    let mut places = if is_sink { Vec::new() } else { rows.index()? }.into_iter();
    loop {
        let (mut blocks, mut bytes) = (Vec::<Block>::new(), 0);
        while let Some(place) = (bytes < ROUND_BYTES).then(|| places.next()).flatten() {
            bytes += place.end - place.start;
            blocks.push(rows.read(&place)?);
        }
        if !sync.all_gather(!blocks.is_empty())?.contains(&true) {
            return Ok(());
        }
        sync.gather(blocks)?.iter().flatten().try_for_each(|block| rows.append(block))?;
        reporter.status().heartbeat();
    }
}

impl Trainer<'_> {
    /// Adds the metrics that rank 0 derives from the phase's rows: the built-in ones, and plugins'.
    /// Also gives the sampling weights, if a plugin set any.
    pub(super) fn derive(
        &mut self,
        split: &str,
        phase: Phase,
        mut metrics: Metrics,
        rows: &RowLog,
    ) -> Result<(Metrics, Option<Vec<f32>>)> {
        if !self.measurer.needs_rows(phase) {
            return Ok((metrics, None));
        }
        let (mut replies, mut own) = (Replies::default(), None);
        if self.sync.rank() == 0 {
            let (state, sampler) = (&self.state, &self.input.sampler);
            let source = &*self.input.data.splits[split];
            let indices =
                LazyCell::new(|| sampler.indices_of(phase, rows, source).unwrap_or_default());
            let reread = |number: u64| self.reread(split, *indices.get(number as usize)?).ok();
            let gathered = Gathered { rows, index: rows.index()?, reread: &reread };
            metrics.extend(self.measurer.row_scores(&gathered)?);
            let data = EventData { gathered: Some(&gathered), ..EventData::default() };
            let moment = state.moment(EventKind::OutputsGathered, Some(phase));
            self.plugins.deliver_locally(state, &moment, data, || metrics.clone(), &mut replies)?;
            let weights = sampler.weigh_samples(phase, (rows, source), &mut replies)?;
            own = Some((serde_json::to_string(&metrics)?, weights));
        }
        let (derived, replies) = self.sync.all_gather((own, replies))?.swap_remove(0);
        let (metrics, weights) = derived.unwrap_or_default();
        let mut metrics: Metrics = serde_json::from_str(&metrics)?;
        metrics.extend(readings(&self.plugins.apply(&mut self.state, replies)?));
        Ok((metrics, weights))
    }

    fn reread(&self, split: &str, index: u64) -> Result<Block> {
        let batch =
            self.input.data.splits[split].read_one(index, Draw::plain(self.experiment.seed))?;
        let fields = batch.fields.into_iter().map(|(name, field)| Ok((name, field.to_column()?)));
        Ok(Block { fields: fields.collect::<Result<_>>()?, ..Block::default() })
    }
}
