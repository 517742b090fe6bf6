//! Each metric's arguments.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::{Numbers, options};

/// Declares arguments that are one of a few words.
macro_rules! choices {
    ($($(#[$meta:meta])* pub enum $name:ident $variants:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name $variants
    )*};
}

choices! {
    /// What the outputs decide: torchmetrics' `task`.
    pub enum Problem { Binary, Multiclass, Multilabel }

    pub enum Average {
        /// All decisions pooled.
        Micro,
        /// Each class counts the same.
        Macro,
        /// Each class counts as often as it is the target.
        Weighted,
    }

    pub enum Normalize { None, True, Pred, All }

    pub enum Multioutput { UniformAverage, VarianceWeighted }

    pub enum MaskReduction {
        /// Over a sample's classes, then over samples.
        Mean,
        /// Over samples: one number for each class.
        MeanBatch,
    }

    pub enum DistanceMetric { Euclidean }

    /// The distance when just one of the two masks is empty.
    pub enum OnEmpty {
        Infinite,
        Skip,
        /// From one corner of the image to the opposite one.
        Diagonal,
    }
}

/// Declares options of metrics that compare decisions with classes or labels.
macro_rules! deciding {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        options! {
            $(#[$meta])*
            pub struct $name {
                /// Left out, the shapes decide.
                #[serde(skip_serializing_if = "Option::is_none")]
                task: Option<Problem> = None,
                /// Checked against the output.
                #[serde(skip_serializing_if = "Option::is_none")]
                num_classes: Option<i64> = None,
                /// Checked against the output.
                #[serde(skip_serializing_if = "Option::is_none")]
                num_labels: Option<i64> = None,
                /// False where the outputs are probabilities.
                from_logits: bool = true,
                $($fields)*
            }
        }
    )*};
}

deciding! {
    /// For accuracy, precision, recall and F1.
    pub struct Classification {
        /// Left out: micro for accuracy, else macro.
        #[serde(skip_serializing_if = "Option::is_none")]
        average: Option<Average> = None,
        top_k: i64 = 1,
        threshold: f64 = 0.5,
        /// A class's score where it would be 0 / 0.
        zero_division: f64 = 0.0,
        #[serde(skip_serializing_if = "Option::is_none")]
        ignore_index: Option<i64> = None,
    }

    pub struct ConfusionMatrix {
        normalize: Normalize = Normalize::None,
        threshold: f64 = 0.5,
        #[serde(skip_serializing_if = "Option::is_none")]
        ignore_index: Option<i64> = None,
    }

    /// For AUROC and average precision.
    pub struct Ranking {
        average: Average = Average::Macro,
        #[serde(skip_serializing_if = "Option::is_none")]
        ignore_index: Option<i64> = None,
    }

    /// For Dice and IoU.
    pub struct Overlap {
        include_background: bool = true,
        /// Leaves out a sample's classes that its target lacks.
        ignore_empty: bool = true,
        threshold: f64 = 0.5,
        reduction: MaskReduction = MaskReduction::Mean,
    }

    pub struct Hausdorff {
        include_background: bool = false,
        #[serde(skip_serializing_if = "Option::is_none")]
        percentile: Option<f64> = None,
        /// From the prediction to the target only.
        directed: bool = false,
        /// A voxel's size along each axis.
        spacing: Numbers = Numbers::One(1.0),
        distance_metric: DistanceMetric = DistanceMetric::Euclidean,
        on_empty: OnEmpty = OnEmpty::Infinite,
        threshold: f64 = 0.5,
        reduction: MaskReduction = MaskReduction::Mean,
    }
}

options! {
    pub struct Mae {}

    pub struct Mse {
        /// False gives the root.
        squared: bool = true,
    }

    pub struct Rmse {}

    pub struct R2 {
        multioutput: Multioutput = Multioutput::UniformAverage,
    }

    pub struct Perplexity {
        ignore_index: i64 = -100,
        /// False where the outputs are probabilities.
        from_logits: bool = true,
    }
}
