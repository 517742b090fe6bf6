//! Bringing a phase's per-sample rows to rank 0, and what is derived from them there.

use std::cell::OnceCell;

use orchestrator_store::number::Metrics;
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_vocabulary::{EventKind, Phase};

use super::Engine;
use super::events::readings;
use crate::data::Draw;
use crate::plugins::{Gathered, Replies, Scene};
use crate::stop::Result;

/// Rows travel in rounds of about this many bytes a rank, so memory doesn't grow with the split.
const ROUND_BYTES: u64 = 4 << 20;

impl Engine {
    /// Rank 0's log gets every other rank's rows.
    pub(super) fn gather(&self, mut rows: RowLog) -> Result<RowLog> {
        let is_sink = self.worker.rank == 0;
        let mut places = if is_sink { Vec::new() } else { rows.index()? }.into_iter();
        loop {
            let (mut blocks, mut bytes) = (Vec::<Block>::new(), 0);
            while let Some(place) = (bytes < ROUND_BYTES).then(|| places.next()).flatten() {
                bytes += place.end - place.start;
                blocks.push(rows.read(&place)?);
            }
            let round: Vec<Block> = self.group.exchange(blocks)?.into_iter().flatten().collect();
            if round.is_empty() {
                return Ok(rows);
            }
            round.iter().filter(|_| is_sink).try_for_each(|block| rows.append(block))?;
            self.worker.slot().heartbeat();
        }
    }

    /// For the training phase, whose commit must follow with no plugin in between.
    pub(super) fn derive(
        &mut self,
        phase: Phase,
        metrics: Metrics,
        rows: &RowLog,
    ) -> Result<Metrics> {
        self.order_epoch()?;
        let (metrics, weights) = self.derive_from("train", phase, metrics, rows)?;
        self.steer_next_epoch(weights)?;
        Ok(metrics)
    }

    /// Adds the metrics that rank 0 derives from the phase's rows: the built-in ones, and plugins'.
    /// Also gives the sampling weights, if a plugin set any.
    pub(super) fn derive_from(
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
        if self.worker.rank == 0 {
            let gathered = Gathered { rows, index: rows.index()? };
            metrics.extend(self.measurer.row_scores(&gathered)?);
            let indices = OnceCell::new();
            let reread = |number: u64| {
                let indices =
                    indices.get_or_init(|| self.indices_of(phase, rows).unwrap_or_default());
                self.reread(split, *indices.get(number as usize)?).ok()
            };
            let scene =
                Scene { gathered: Some(&gathered), reread: Some(&reread), ..Scene::default() };
            let moment = self.moment(EventKind::OutputsGathered, Some(phase));
            self.deliver_locally(&moment, scene, || metrics.clone(), &mut replies)?;
            let weights = self.weigh_samples(phase, rows, &mut replies)?;
            own = Some((serde_json::to_string(&metrics)?, weights));
        }
        let (derived, replies) = self.group.exchange((own, replies))?.swap_remove(0);
        let (metrics, weights) = derived.unwrap_or_default();
        let mut metrics: Metrics = serde_json::from_str(&metrics)?;
        metrics.extend(readings(&self.apply(replies)?));
        Ok((metrics, weights))
    }

    /// One sample's fields, without augmentation.
    fn reread(&self, split: &str, index: u64) -> Result<Block> {
        let draw = Draw { phase: Phase::Test, epoch: 0, seed: self.experiment.seed };
        let fields = self.feed.read(split, &[index], draw)?.fields.into_iter();
        let fields = fields.map(|(name, field)| Ok((name, field.to_column()?)));
        Ok(Block { fields: fields.collect::<Result<_>>()?, ..Block::default() })
    }
}
