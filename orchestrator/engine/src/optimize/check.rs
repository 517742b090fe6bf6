//! Whether a stage's losses and gradients are finite, and what follows if they aren't.

use orchestrator_config::options::training::{OnNonFinite, Precision, Training};
use orchestrator_protocol::message::Cause;
use orchestrator_store::progress::Progress;
use orchestrator_store::sums::MetricSums;
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{FailureKind, listing};
use tch::Tensor;

use crate::parts::{GradientSync, Gradients, Normalised, Reporter, Result};

/// Below this, an overflow is no longer the loss scale's doing.
const LEAST_LOSS_SCALE: f64 = 1.0 / 16384.0;

/// Any but `Sound` skips the update.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    /// The batch counts for nothing.
    BadLoss,
    BadGradient,
    /// fp16's loss scale is too high.
    Overflow,
}

/// Every rank judges the same values, and so comes to the same end.
pub struct Checker<'a> {
    pub training: &'a Training,
    pub progress: &'a Progress,
    pub reporter: &'a dyn Reporter,
}

impl Checker<'_> {
    /// Each shard comes with its rank. `own` are this rank's gradients from before the reduction.
    pub fn judge<'r>(
        &self,
        shards: impl Iterator<Item = (usize, &'r MetricSums)>,
        (names, Normalised { tensors: gradients, norms }): (&[String], &Normalised),
        own: &[Gradients],
        sync: &dyn GradientSync,
    ) -> Result<Verdict> {
        let mut losses =
            shards.flat_map(|(rank, sums)| sums.losses.iter().map(move |loss| (rank, loss)));
        if let Some((rank, (name, loss))) = losses.find(|(_, (_, loss))| !loss.is_finite()) {
            self.fail_or_skip(
                rank,
                format!("the loss `{name}` is {}", loss.sum.0 / loss.weight.0),
            )?;
            return Ok(Verdict::BadLoss);
        }
        if norms.is_some() || foreach::all_finite(&Vec::from_iter(gradients.iter().flatten()))? {
            return Ok(Verdict::Sound);
        }
        if self.training.precision == Precision::Fp16
            && self.progress.loss_scale.scale > LEAST_LOSS_SCALE
        {
            return Ok(Verdict::Overflow);
        }
        // The sum doesn't show whose gradient it was. If it is nobody's, the sum itself overflowed.
        let are_finite =
            own.iter().try_fold(true, |all, term| Result::<_>::Ok(all && term.are_finite()?))?;
        let are_finite = sync.all_gather(are_finite)?;
        let rank = are_finite.iter().position(|is_finite| !is_finite).unwrap_or(0);
        let names = listing(&non_finite(names, gradients)?);
        self.fail_or_skip(rank, format!("the gradient is not finite for {names}"))?;
        Ok(Verdict::BadGradient)
    }

    pub fn fail_or_skip(&self, rank: usize, message: String) -> Result<()> {
        if self.training.on_non_finite == OnNonFinite::Fail {
            let cause = Cause::new(FailureKind::NonFinite, message);
            return Err(Cause { rank: Some(rank as u32), ..cause }.into());
        }
        if self.progress.schedules.values().all(|state| state.skipped == 0) {
            self.reporter.warn_for_all(format!(
                "step {} is skipped, since {message}; the metric `skipped` tells how many more are",
                self.progress.position.step + 1
            ));
        }
        Ok(())
    }
}

/// The names of the parameters with such a gradient.
pub fn non_finite(names: &[String], gradients: &[Option<Tensor>]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if !foreach::all_finite(&Vec::from_iter(gradients.iter().flatten()))? {
        for (name, gradient) in names.iter().zip(gradients) {
            if !foreach::all_finite(&Vec::from_iter(gradient))? {
                found.push(name.clone());
            }
        }
    }
    Ok(found)
}
