//! Each loss's arguments and their checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::arguments::{Numbers, each, fraction, not_negative, options, positive};

/// `sum` and `none` are read only so that they can be refused with a reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    Mean,
    /// For `kl_div`: the sum over a sample, averaged over samples.
    Batchmean,
    Sum,
    None,
}

impl Reduction {
    pub(super) fn must_be_mean(self) -> Result<(), Invalid> {
        let reason = match self {
            Self::Mean => return Ok(()),
            Self::Batchmean => "`batchmean` is for `kl_div` alone; use `mean`",
            Self::Sum => {
                "`sum` can't be used, as every loss is divided by its weight over the global \
                 batch; use `mean`, with `scale` set to the number of terms in a batch"
            }
            Self::None => {
                "`none` can't be used, as training needs one number; use `mean` (each sample's \
                 loss is kept either way)"
            }
        };
        Err(Invalid::new("reduction", reason))
    }
}

/// Which triplets of a batch count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Miner {
    All,
    /// Each anchor's farthest positive and nearest negative.
    Hard,
    /// Negatives that are farther than the positive, by no more than the margin.
    SemiHard,
    /// One negative per positive, drawn so that all distances are about equally likely.
    DistanceWeighted,
}

options! {
    pub struct CrossEntropy {
        /// One per class.
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Vec<f64>> = None,
        ignore_index: i64 = -100,
        label_smoothing: f64 = 0.0,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct Nll {
        /// One per class.
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Vec<f64>> = None,
        ignore_index: i64 = -100,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct Bce {
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Numbers> = None,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct BceWithLogits {
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Numbers> = None,
        #[serde(skip_serializing_if = "Option::is_none")]
        pos_weight: Option<Numbers> = None,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct Mse {
        reduction: Reduction = Reduction::Mean,
    }

    pub struct L1 {
        reduction: Reduction = Reduction::Mean,
    }

    pub struct SmoothL1 {
        beta: f64 = 1.0,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct Huber {
        delta: f64 = 1.0,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct KlDiv {
        log_target: bool = false,
        reduction: Reduction = Reduction::Mean,
    }

    /// MONAI's `DiceLoss`.
    pub struct Dice {
        include_background: bool = true,
        /// Whether targets are class numbers. Left out, the shapes decide.
        #[serde(skip_serializing_if = "Option::is_none")]
        to_onehot_y: Option<bool> = None,
        sigmoid: bool = false,
        softmax: bool = false,
        squared_pred: bool = false,
        jaccard: bool = false,
        smooth_nr: f64 = 1e-5,
        smooth_dr: f64 = 1e-5,
        /// One overlap per class for the whole batch, not one per sample.
        batch: bool = false,
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Numbers> = None,
        reduction: Reduction = Reduction::Mean,
    }

    /// MONAI's `FocalLoss`.
    pub struct Focal {
        include_background: bool = true,
        /// Whether targets are class numbers. Left out, the shapes decide.
        #[serde(skip_serializing_if = "Option::is_none")]
        to_onehot_y: Option<bool> = None,
        gamma: f64 = 2.0,
        #[serde(skip_serializing_if = "Option::is_none")]
        alpha: Option<Numbers> = None,
        #[serde(skip_serializing_if = "Option::is_none")]
        weight: Option<Numbers> = None,
        use_softmax: bool = false,
        reduction: Reduction = Reduction::Mean,
    }

    pub struct TripletMargin {
        margin: f64 = 1.0,
        p: f64 = 2.0,
        eps: f64 = 1e-6,
        swap: bool = false,
        /// Scales embeddings to unit length first.
        normalize: bool = false,
        miner: Miner = Miner::All,
        reduction: Reduction = Reduction::Mean,
    }

    /// The distance within a class, and what it lacks of `margin` between classes.
    pub struct Contrastive {
        margin: f64 = 1.0,
        p: f64 = 2.0,
        eps: f64 = 1e-6,
        /// Squares each pair's term.
        squared: bool = false,
        /// Scales embeddings to unit length first.
        normalize: bool = false,
        miner: Miner = Miner::All,
        reduction: Reduction = Reduction::Mean,
    }
}

pub(super) fn weights(key: &str, numbers: &Option<Numbers>) -> Result<(), Invalid> {
    each(key, numbers.as_ref().map(Numbers::as_slice), not_negative)
}

pub(super) fn class_weights(weight: Option<&[f64]>) -> Result<(), Invalid> {
    each("weight", weight, not_negative)?;
    let any = weight.is_none_or(|weight| weight.iter().any(|&weight| weight > 0.0));
    Invalid::unless(any, "weight", "at least one class needs a weight above 0")
}

pub(super) fn distance(margin: f64, p: f64, eps: f64) -> Result<(), Invalid> {
    positive("margin", margin)?;
    positive("p", p)?;
    not_negative("eps", eps)
}

impl Dice {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let both = self.sigmoid && self.softmax;
        Invalid::unless(!both, "softmax", "choose `sigmoid` or `softmax`, not both")?;
        not_negative("smooth_nr", self.smooth_nr)?;
        not_negative("smooth_dr", self.smooth_dr)?;
        weights("weight", &self.weight)
    }
}

impl Focal {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        not_negative("gamma", self.gamma)?;
        weights("weight", &self.weight)?;
        let Some(Numbers::One(alpha)) = self.alpha else { return weights("alpha", &self.alpha) };
        fraction("alpha", alpha)?;
        Invalid::unless(
            self.include_background || !self.use_softmax,
            "alpha",
            "with `use_softmax`, one number weighs the background against the rest, but \
             `include_background` is false; give a list, or leave it out",
        )
    }
}
