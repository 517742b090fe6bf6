//! Chooses a batch's triplets: an anchor, another sample of its class, and one of another class.

use tch::{Kind, Tensor};

use super::Miner;
use crate::error::{Fit, Misfit, require};

/// Each takes about 23 bytes on its way through the loss: 3 GB at this limit.
const MOST_CANDIDATES: i64 = 1 << 27;

/// Which samples are of an anchor's class and which are not, as `[anchor, other]` masks.
pub(super) struct Relations {
    pub positive: Tensor,
    pub negative: Tensor,
}

impl Relations {
    pub fn of(labels: &Tensor) -> Self {
        let mut positive = labels.unsqueeze(1).eq_tensor(labels);
        let negative = positive.logical_not();
        Self { positive: positive.fill_diagonal_(0, false), negative }
    }
}

/// Pairs of an anchor and a positive, each with the negatives that complete it.
pub(super) struct Triplets {
    /// `[pairs]`
    pub anchors: Tensor,
    /// `[pairs]`
    pub positives: Tensor,
    /// A mask, `[pairs, samples]`.
    pub negatives: Tensor,
}

impl Triplets {
    pub fn mine(
        miner: Miner,
        relations: &Relations,
        embeddings: &Tensor,
        distances: &Tensor,
        margin: f64,
    ) -> Fit<Self> {
        let _no_grad = tch::no_grad_guard();
        let Relations { positive, negative } = relations;
        let pairs = match miner {
            Miner::Hard => best(distances, positive),
            _ => positive.shallow_clone(),
        };
        let pairs = pairs.logical_and(&negative.any_dim(1, true)).nonzero();
        let (anchors, positives) = (pairs.select(1, 0), pairs.select(1, 1));
        let samples = distances.size()[0];
        let candidates = anchors.size()[0] * samples;
        require!(
            candidates <= MOST_CANDIDATES,
            "the batch has {candidates} candidate triplets; expected at most {MOST_CANDIDATES} \
             (use a smaller batch, more classes or the `hard` miner)"
        );
        let of_anchors = |matrix: &Tensor| matrix.index_select(0, &anchors);
        let negatives = match miner {
            Miner::All => of_anchors(negative),
            Miner::Hard => of_anchors(&best(&-distances, negative)),
            Miner::SemiHard => {
                let rows = of_anchors(distances);
                let gap = &rows - rows.gather(1, &positives.unsqueeze(1), false);
                of_anchors(negative).logical_and(&gap.gt(0)).logical_and(&gap.le(margin))
            }
            Miner::DistanceWeighted => {
                // A draw for every possible pair: the generator's use depends on the size alone.
                let draws = odds(embeddings, negative).multinomial(samples, true);
                one_hot(&draws.index(&[Some(&anchors), Some(&positives)]), samples)
            }
            _ => return Err(Misfit(format!("this toolbox has no miner {miner:?}"))),
        };
        Ok(Self { anchors, positives, negatives })
    }

    /// The pairs that occur in some triplet.
    pub fn relations(&self, samples: i64) -> Relations {
        let used = self.negatives.to_kind(Kind::Float);
        let by_anchor = |rows: &Tensor| {
            let none = Tensor::zeros([samples, samples], (Kind::Float, used.device()));
            none.index_add(0, &self.anchors, rows).gt(0)
        };
        let completed = used.amax(1, true);
        Relations {
            positive: by_anchor(&(one_hot(&self.positives, samples) * completed)),
            negative: by_anchor(&used),
        }
    }
}

fn one_hot(indices: &Tensor, size: i64) -> Tensor {
    indices.unsqueeze(1).eq_tensor(&Tensor::arange(size, (Kind::Int64, indices.device())))
}

/// Marks each row's highest value among those allowed.
fn best(values: &Tensor, allowed: &Tensor) -> Tensor {
    let highest = values.masked_fill(&allowed.logical_not(), f64::NEG_INFINITY).argmax(1, false);
    one_hot(&highest, values.size()[1]).logical_and(allowed)
}

/// Each negative's chance, inverse to how common its distance is between random points on the unit
/// sphere (Wu et al., "Sampling Matters in Deep Embedding Learning", 2017).
fn odds(embeddings: &Tensor, negative: &Tensor) -> Tensor {
    // Nearer negatives are noise, and are not favoured further.
    const NEAREST: f64 = 0.5;
    // Farther ones teach nothing, and are drawn only when there is no other.
    const FARTHEST: f64 = 1.4;

    let dimensions = embeddings.size()[1] as f64;
    let points = unit_length(&embeddings.to_kind(Kind::Double));
    let distances = distances(&points, 2.0, 0.0).nan_to_num(2.0, None, None);
    let near = negative.logical_and(&distances.lt(FARTHEST));
    let distances = distances.clamp(NEAREST, FARTHEST);
    let log_density = distances.log() * (dimensions - 2.0)
        + (distances.square() / -4.0).log1p() * ((dimensions - 3.0) / 2.0);
    let chances =
        (-log_density).masked_fill(&near.logical_not(), f64::NEG_INFINITY).softmax(1, None);
    // An anchor with no negative at all is in no pair, but its row must still be a distribution.
    let any = negative.logical_or(&negative.any_dim(1, true).logical_not());
    chances.where_self(&near.any_dim(1, true), &any.to_kind(Kind::Double))
}

pub(super) fn unit_length(embeddings: &Tensor) -> Tensor {
    embeddings / embeddings.norm_scalaropt_dim(2, [1], true).clamp_min(1e-12)
}

/// `‖a − b + eps‖ₚ` for every two rows, as PyTorch's `pairwise_distance` has it.
pub(super) fn distances(embeddings: &Tensor, p: f64, eps: f64) -> Tensor {
    // The shortcut through a matrix product loses most digits of small distances.
    const NO_MATRIX_PRODUCT: i64 = 2;
    // CUDA's backward pass holds the difference of every two rows that one call compares.
    const MOST_DIFFERENCES: usize = 1 << 24;
    let rows = (MOST_DIFFERENCES / embeddings.numel().max(1)).max(1);
    let parts = (embeddings + eps).split(rows as i64, 0).into_iter();
    let parts = parts.map(|part| Tensor::cdist(&part, embeddings, p, NO_MATRIX_PRODUCT));
    Tensor::cat(&Vec::from_iter(parts), 0)
}
