//! The built-in losses' arguments, under PyTorch's and MONAI's names.

mod options;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use options::{
    Bce, BceWithLogits, Contrastive, CrossEntropy, Dice, Focal, Huber, KlDiv, L1, Miner, Mse, Nll,
    Reduction, SmoothL1, TripletMargin,
};
use options::{class_weights, distance, weights};

pub use crate::arguments::Numbers;
use crate::arguments::{fraction, not_negative, positive};
use crate::{Invalid, Task};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossKind {
    CrossEntropy(CrossEntropy),
    Nll(Nll),
    Bce(Bce),
    BceWithLogits(BceWithLogits),
    Mse(Mse),
    L1(L1),
    SmoothL1(SmoothL1),
    Huber(Huber),
    KlDiv(KlDiv),
    Dice(Dice),
    Focal(Focal),
    TripletMargin(TripletMargin),
    Contrastive(Contrastive),
}

impl LossKind {
    pub fn validate(&self) -> Result<(), Invalid> {
        let (checked, reduction) = match self {
            Self::CrossEntropy(loss) => {
                fraction("label_smoothing", loss.label_smoothing)?;
                (class_weights(loss.weight.as_deref()), loss.reduction)
            }
            Self::Nll(loss) => (class_weights(loss.weight.as_deref()), loss.reduction),
            Self::Bce(loss) => (weights("weight", &loss.weight), loss.reduction),
            Self::BceWithLogits(loss) => {
                weights("pos_weight", &loss.pos_weight)?;
                (weights("weight", &loss.weight), loss.reduction)
            }
            Self::KlDiv(KlDiv { reduction: Reduction::Batchmean, .. }) => return Ok(()),
            Self::Mse(Mse { reduction })
            | Self::L1(L1 { reduction })
            | Self::KlDiv(KlDiv { reduction, .. }) => (Ok(()), *reduction),
            Self::SmoothL1(loss) => (not_negative("beta", loss.beta), loss.reduction),
            Self::Huber(loss) => (positive("delta", loss.delta), loss.reduction),
            Self::Dice(loss) => (loss.validate(), loss.reduction),
            Self::Focal(loss) => (loss.validate(), loss.reduction),
            Self::TripletMargin(loss) => (distance(loss.margin, loss.p, loss.eps), loss.reduction),
            Self::Contrastive(loss) => (distance(loss.margin, loss.p, loss.eps), loss.reduction),
        };
        checked?;
        reduction.must_be_mean()
    }

    /// How a file's targets are read when the experiment doesn't say.
    #[doc(hidden)]
    pub fn implied_task(&self) -> Option<Task> {
        Some(match self {
            Self::CrossEntropy(_) | Self::Nll(_) => Task::Classification,
            Self::TripletMargin(_) | Self::Contrastive(_) => Task::Classification,
            Self::Bce(_) | Self::BceWithLogits(_) => Task::Multilabel,
            Self::Mse(_) | Self::L1(_) | Self::SmoothL1(_) | Self::Huber(_) => Task::Regression,
            Self::KlDiv(_) => Task::Regression,
            Self::Dice(Dice { to_onehot_y, softmax, .. })
            | Self::Focal(Focal { to_onehot_y, use_softmax: softmax, .. }) => {
                if to_onehot_y.unwrap_or(*softmax) {
                    Task::Classification
                } else {
                    Task::Multilabel
                }
            }
        })
    }

    #[doc(hidden)]
    pub fn ignore_index(&self) -> Option<i64> {
        self.clone().ignore_index_mut().copied()
    }

    #[doc(hidden)]
    pub fn ignore_index_mut(&mut self) -> Option<&mut i64> {
        match self {
            Self::CrossEntropy(CrossEntropy { ignore_index, .. })
            | Self::Nll(Nll { ignore_index, .. }) => Some(ignore_index),
            _ => None,
        }
    }

    /// Whether its output is a sample's embedding, and not a score for each class.
    #[doc(hidden)]
    pub fn compares_embeddings(&self) -> bool {
        matches!(self, Self::TripletMargin(_) | Self::Contrastive(_))
    }

    /// Whether a sample's term depends on the other samples, so that it needs the global batch.
    #[doc(hidden)]
    pub fn is_batch_coupled(&self) -> bool {
        self.compares_embeddings() || matches!(self, Self::Dice(Dice { batch: true, .. }))
    }
}
