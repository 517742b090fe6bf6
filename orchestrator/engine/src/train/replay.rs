//! Training up to one step, with nothing saved, and looking into that step.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrator_protocol::message::Summary;
use orchestrator_protocol::replay::{Replayed, SampleLoss};
use orchestrator_store::array::Column;
use orchestrator_store::progress::Task;
use orchestrator_store::rows::Block;
use orchestrator_store::sums::MetricSums;
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{EventKind, FailureKind, LOSS, Phase, SampleId};

use super::Trainer;
use super::draft::ShardMetadata;
use crate::parts::{Normalised, Result, Stop};

/// Taken before the check for non-finite values, which may end the step.
#[derive(Default)]
pub struct Findings {
    sums: MetricSums,
    blocks: Vec<Block>,
    grad_norms: BTreeMap<String, Option<f64>>,
}

impl Findings {
    pub fn note<'s>(
        &mut self,
        stage: Option<&str>,
        (names, gradients): (&[String], &Normalised),
        shards: impl Iterator<Item = &'s ShardMetadata>,
    ) -> Result<()> {
        for shard in shards {
            self.sums.add(&shard.sums)?;
            self.blocks.extend_from_slice(&shard.blocks);
        }
        let named = names.iter().zip(&gradients.tensors);
        let (names, tensors): (Vec<_>, Vec<_>) =
            named.filter_map(|(name, gradient)| Some((name, gradient.as_ref()?))).unzip();
        let prefix = stage.map(|stage| format!("{stage}.")).unwrap_or_default();
        let norms = names.into_iter().zip(foreach::norms(&tensors, 2.0)?);
        self.grad_norms.extend(norms.map(|(name, norm)| (format!("{prefix}{name}"), finite(norm))));
        Ok(())
    }
}

impl Trainer<'_> {
    /// Leaves what it finds in `file`.
    pub(super) fn replay(&mut self, step: u64, file: &Path) -> Result<Summary> {
        // Its records go to a log of their own.
        self.state.progress.metrics_log = Default::default();
        self.train_until(step)?;
        self.measurer.gather.entry(Phase::Train).or_default().insert(LOSS.into());
        self.findings = Some(Findings::default());
        match self.step() {
            Err(Stop::Failed(cause)) if cause.kind == FailureKind::NonFinite => {}
            other => other?,
        }
        let Findings { sums, mut blocks, grad_norms } = self.findings.take().unwrap_or_default();
        blocks.sort_by_key(|block| block.position);
        let mut samples = Vec::from_iter(blocks.iter().flat_map(losses_in));
        let badness = |sample: &SampleLoss| sample.loss.unwrap_or(f64::INFINITY);
        samples.sort_by(|a, b| badness(b).total_cmp(&badness(a)));
        let loss = self.measurer.total_loss(&sums).and_then(finite);
        let replayed = Replayed { step, loss, samples, grad_norms, matches_log: None };
        std::fs::write(file, serde_json::to_vec(&replayed)?)?;
        Ok(self.summary(BTreeMap::new()))
    }

    /// Does all that comes before that step.
    fn train_until(&mut self, step: u64) -> Result<()> {
        const SAVED: EventKind = EventKind::CheckpointSaved;
        loop {
            self.stop_if_interrupted()?;
            let progress = &mut self.state.progress;
            progress.save_due = false;
            let next = progress.position.step + 1;
            match progress.pending.pop_front().or_else(|| self.plan.next_task(progress)) {
                Some(Task::Step) if next == step => return Ok(()),
                Some(Task::Announce { event: SAVED, .. } | Task::Tell { event: SAVED, .. }) => {}
                Some(task) => self.perform(task)?,
                None => {
                    return Err(Stop::error(format!(
                        "this time, the run stops before step {next}"
                    )));
                }
            }
        }
    }
}

fn losses_in(block: &Block) -> impl Iterator<Item = SampleLoss> {
    let losses = match block.fields.get(LOSS) {
        Some(Column::Array(array)) => array.dtype.decode(&array.bytes).unwrap_or_default(),
        _ => Vec::new(),
    };
    block.ids.iter().zip(losses).map(|(id, loss)| {
        let row = id.parse().ok().filter(|_| block.ids_are_rows);
        let id = row.map_or_else(|| SampleId::Name(id.as_str().into()), SampleId::Row);
        SampleLoss { id, loss: finite(loss) }
    })
}

fn finite(number: f64) -> Option<f64> {
    Some(number).filter(|number| number.is_finite())
}
