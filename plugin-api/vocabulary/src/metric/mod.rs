//! The built-in metrics' arguments, under torchmetrics' and MONAI's names.

mod options;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use options::{
    Average, Classification, ConfusionMatrix, DistanceMetric, Hausdorff, Mae, MaskReduction, Mse,
    Multioutput, Normalize, OnEmpty, Overlap, Perplexity, Problem, R2, Ranking, Rmse,
};

pub use crate::arguments::Numbers;
use crate::arguments::{each, fraction, positive};
use crate::{Goal, Invalid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MetricKind {
    Accuracy(Classification),
    Precision(Classification),
    Recall(Classification),
    F1(Classification),
    ConfusionMatrix(ConfusionMatrix),
    Auroc(Ranking),
    AveragePrecision(Ranking),
    Mae(Mae),
    Mse(Mse),
    Rmse(Rmse),
    R2(R2),
    Perplexity(Perplexity),
    Dice(Overlap),
    Iou(Overlap),
    Hausdorff(Hausdorff),
}

impl MetricKind {
    pub fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::Accuracy(metric)
            | Self::Precision(metric)
            | Self::Recall(metric)
            | Self::F1(metric) => {
                sizes(metric.task, metric.num_classes, metric.num_labels)?;
                threshold(metric.task, metric.threshold)?;
                fraction("zero_division", metric.zero_division)?;
                Invalid::unless(metric.top_k >= 1, "top_k", "must be 1 or more")?;
                let multiclass = matches!(metric.task, None | Some(Problem::Multiclass));
                Invalid::unless(multiclass || metric.top_k == 1, "top_k", "is for multiclass only")
            }
            Self::ConfusionMatrix(metric) => {
                sizes(metric.task, metric.num_classes, metric.num_labels)?;
                threshold(metric.task, metric.threshold)
            }
            Self::Auroc(metric) | Self::AveragePrecision(metric) => {
                sizes(metric.task, metric.num_classes, metric.num_labels)
            }
            Self::Dice(metric) | Self::Iou(metric) => {
                sizes(metric.task, metric.num_classes, metric.num_labels)?;
                threshold(metric.task, metric.threshold)
            }
            Self::Hausdorff(metric) => {
                sizes(metric.task, metric.num_classes, metric.num_labels)?;
                threshold(metric.task, metric.threshold)?;
                each("spacing", Some(metric.spacing.as_slice()), positive)?;
                let within = metric.percentile.is_none_or(|value| (0.0..=100.0).contains(&value));
                Invalid::unless(within, "percentile", "must be from 0 to 100")
            }
            Self::Mae(_) | Self::Mse(_) | Self::Rmse(_) | Self::R2(_) => Ok(()),
            Self::Perplexity(_) => Ok(()),
        }
    }

    /// `None` for what isn't one number with a better direction: the confusion matrix, and masks'
    /// scores by class.
    pub fn goal(&self) -> Option<Goal> {
        match self {
            Self::ConfusionMatrix(_) => None,
            Self::Dice(metric) | Self::Iou(metric) => {
                (metric.reduction == MaskReduction::Mean).then_some(Goal::Max)
            }
            Self::Hausdorff(metric) => {
                (metric.reduction == MaskReduction::Mean).then_some(Goal::Min)
            }
            Self::Mae(_) | Self::Mse(_) | Self::Rmse(_) | Self::Perplexity(_) => Some(Goal::Min),
            Self::Accuracy(_) | Self::Precision(_) | Self::Recall(_) | Self::F1(_) => {
                Some(Goal::Max)
            }
            Self::Auroc(_) | Self::AveragePrecision(_) | Self::R2(_) => Some(Goal::Max),
        }
    }

    /// Whether it compares values in the target's units, which `normalize_target` must undo first.
    #[doc(hidden)]
    pub fn is_regression(&self) -> bool {
        matches!(self, Self::Mae(_) | Self::Mse(_) | Self::Rmse(_) | Self::R2(_))
    }

    #[doc(hidden)]
    pub fn ignore_index(&self) -> Option<i64> {
        self.clone().ignore_index_mut().copied()
    }

    #[doc(hidden)]
    pub fn ignore_index_mut(&mut self) -> Option<&mut i64> {
        match self {
            Self::Accuracy(each) | Self::Precision(each) | Self::Recall(each) | Self::F1(each) => {
                each.ignore_index.as_mut()
            }
            Self::ConfusionMatrix(each) => each.ignore_index.as_mut(),
            Self::Auroc(each) | Self::AveragePrecision(each) => each.ignore_index.as_mut(),
            Self::Perplexity(each) => Some(&mut each.ignore_index),
            _ => None,
        }
    }

    /// Whether it is tallied as one row per sample, rather than as sums.
    #[doc(hidden)]
    pub fn needs_rows(&self) -> bool {
        matches!(self, Self::Auroc(_) | Self::AveragePrecision(_))
    }
}

fn sizes(task: Option<Problem>, classes: Option<i64>, labels: Option<i64>) -> Result<(), Invalid> {
    for (key, count) in [("num_classes", classes), ("num_labels", labels)] {
        Invalid::unless(count.is_none_or(|count| count >= 1), key, "must be 1 or more")?;
    }
    let clash = labels.is_some() && task == Some(Problem::Multiclass);
    Invalid::unless(!clash, "num_labels", "is not for multiclass; use `num_classes`")
}

fn threshold(task: Option<Problem>, value: f64) -> Result<(), Invalid> {
    fraction("threshold", value)?;
    let unused = task == Some(Problem::Multiclass) && value != 0.5;
    Invalid::unless(!unused, "threshold", "is not for multiclass, where the highest output wins")
}
