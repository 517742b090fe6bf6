//! What a batch takes of a GPU's memory, and so which batch would fit after it has run out.

use orchestrator_config::options::training::{Precision, Training};
use orchestrator_torch_ext::cuda;
use orchestrator_vocabulary::Phase;

use crate::parts::Weights;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    gradients: u64,
    /// What the forward pass keeps for the backward one.
    per_sample: u64,
}

impl Footprint {
    pub fn allocated(gpu: Option<u32>) -> u64 {
        gpu.and_then(|gpu| cuda::memory(gpu).ok()).map_or(0, |memory| memory.allocated)
    }

    /// From the bytes that a forward pass over a few samples has `kept`.
    pub fn new(kept: u64, samples: u64, weights: &Weights, training: &Training) -> Self {
        let (mut gradients, mut casts) = (0, 0);
        for (_, each) in &weights.parameters {
            let values = each.numel() as u64;
            gradients += values
                * (each.kind().elt_size_in_bytes() * usize::from(each.requires_grad())) as u64;
            casts += values * 2 * u64::from(training.precision != Precision::Fp32);
        }
        Self { gradients, per_sample: kept.saturating_sub(casts) / samples.max(1) }
    }

    /// The flags to go on with, given the `room` beside the run's state. `None` if there are none.
    pub fn advice(
        self,
        room: u64,
        phase: Phase,
        training: &Training,
        ranks: u64,
    ) -> Option<String> {
        // Accumulating holds the gradients twice. The backward pass may need as much as was kept.
        let each = room.saturating_sub(2 * self.gradients) / (2 * self.per_sample).max(1);
        let smaller = |size: u64| each.max(1).saturating_mul(ranks).min(size / 2);
        let outlook = if each > 0 { "should fit" } else { "may still not fit" };
        if phase != Phase::Train {
            let size = smaller(training.eval_batch_size.unwrap_or(training.batch_size));
            return (size > 0)
                .then(|| format!("`--set training.eval_batch_size={size}` {outlook}"));
        }
        let step = training.samples_per_step();
        let size = (1..=smaller(training.batch_size)).rfind(|size| step.is_multiple_of(*size))?;
        training.samples_per_class.is_none().then(|| {
            format!(
                "`--set training.batch_size={size} --set training.accumulate={}` keeps each \
                 step's samples, and {outlook}",
                step / size
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(room: u64, phase: Phase, (batch_size, accumulate): (u64, u64), ranks: u64) -> String {
        let training = Training { batch_size, accumulate, ..Training::default() };
        let footprint = Footprint { gradients: 500, per_sample: 50 };
        footprint.advice(room, phase, &training, ranks).unwrap_or_default()
    }

    #[test]
    fn the_advised_batch_fits_divides_the_step_and_is_at_most_half_as_large() {
        // 2,000 bytes leave 1,000 beside the gradients, which is room for 10 samples a rank.
        for (room, phase, sizes, ranks, expected) in [
            (2000, Phase::Train, (64, 1), 1, "batch_size=8 --set training.accumulate=8`"),
            (2000, Phase::Train, (96, 2), 2, "batch_size=16 --set training.accumulate=12`"),
            (9999, Phase::Train, (64, 1), 1, "batch_size=32 --set training.accumulate=2`"),
            (2000, Phase::Train, (31, 1), 1, "batch_size=1 --set training.accumulate=31`"),
            (900, Phase::Train, (64, 1), 4, "accumulate=16` keeps each step's samples, and may"),
            (2000, Phase::Valid, (64, 1), 1, "eval_batch_size=10` should fit"),
        ] {
            let found = advice(room, phase, sizes, ranks);
            assert!(found.contains(expected), "{found}");
        }
        assert_eq!(advice(2000, Phase::Train, (1, 8), 1), "");
    }
}
