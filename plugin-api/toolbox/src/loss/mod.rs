//! Losses as per-sample terms, so that any split of a batch adds up to the same number.

mod classes;
mod elementwise;
mod embeddings;
mod masks;
mod mining;

pub use orchestrator_vocabulary::loss::*;
use tch::{Device, Kind, Tensor};

use crate::ShapeError;
use crate::deferred::Deferred;
use crate::error::{Fit, Misfit};
use crate::pair::Pair;

/// A batch's loss is `sum(values) / sum(weights)`.
#[derive(Debug)]
pub struct Terms {
    /// `[n]`, with their graph, `f32` or wider, and already multiplied by their weights.
    pub values: Tensor,
    /// `[n]`, without a graph. `None` is 1 per sample, and must not depend on the batch.
    pub weights: Option<Tensor>,
}

impl Terms {
    /// The loss as PyTorch reports it, except that no weight at all gives 0 rather than NaN.
    pub fn mean(&self) -> Tensor {
        let sum = self.values.sum(None);
        match &self.weights {
            None => sum / self.values.numel().max(1) as f64,
            Some(weights) => {
                let total = weights.sum(None);
                sum / total.masked_fill(&total.eq(0), 1)
            }
        }
    }
}

/// Per-sample values of shape `[n]`, each with weight 1.
impl From<Tensor> for Terms {
    fn from(values: Tensor) -> Self {
        let wide = matches!(values.kind(), Kind::Float | Kind::Double);
        Self { values: if wide { values } else { values.to_kind(Kind::Float) }, weights: None }
    }
}

/// `class_dim` is the output's dimension of classes; a negative one counts from the end.
pub fn compute(
    kind: &LossKind,
    output: &Tensor,
    target: &Tensor,
    class_dim: i64,
) -> Result<Terms, ShapeError> {
    let (terms, checks) = start(kind, output, target, class_dim, &[])?;
    checks.finish().map(|()| terms)
}

/// As [`compute`], without waiting for a GPU among `awaited`. The checks of values there are
/// deferred, and weights may stay on the host.
#[doc(hidden)]
pub fn start(
    kind: &LossKind,
    output: &Tensor,
    target: &Tensor,
    class_dim: i64,
    awaited: &[Device],
) -> Result<(Terms, Deferred<()>), ShapeError> {
    Pair::new(output, target, class_dim, awaited)
        .and_then(|pair| Ok((terms(kind, &pair)?, pair.defer(Box::new(|| Ok(()))))))
        .map_err(|misfit| ShapeError::between(output, target, misfit))
}

fn terms(kind: &LossKind, pair: &Pair) -> Fit<Terms> {
    kind.validate()?;
    match kind {
        LossKind::CrossEntropy(options) => classes::cross_entropy(pair, options),
        LossKind::Nll(options) => classes::nll(pair, options),
        LossKind::Bce(options) => elementwise::bce(pair, options),
        LossKind::BceWithLogits(options) => elementwise::bce_with_logits(pair, options),
        LossKind::Mse(_) => elementwise::mse(pair),
        LossKind::L1(_) => elementwise::l1(pair),
        LossKind::SmoothL1(options) => elementwise::smooth_l1(pair, options),
        LossKind::Huber(options) => elementwise::huber(pair, options),
        LossKind::KlDiv(options) => elementwise::kl_div(pair, options),
        LossKind::Dice(options) => masks::dice(pair, options),
        LossKind::Focal(options) => masks::focal(pair, options),
        LossKind::TripletMargin(options) => embeddings::triplet_margin(pair, options),
        LossKind::Contrastive(options) => embeddings::contrastive(pair, options),
        _ => Err(Misfit(format!("this toolbox can't compute {kind:?}"))),
    }
}

/// Each sample's mean, with weight 1.
fn sample_means(values: &Tensor) -> Terms {
    values.flatten(1, -1).mean_dim(1, false, None).into()
}

macro_rules! shorthands {
    ($($name:ident: $options:ident,)*) => {$(
        /// [`compute`] for this loss, with any classes along dimension 1.
        pub fn $name(
            output: &Tensor,
            target: &Tensor,
            options: &$options,
        ) -> Result<Terms, ShapeError> {
            compute(&LossKind::$options(options.clone()), output, target, 1)
        }
    )*};
}

shorthands! {
    cross_entropy: CrossEntropy,
    nll: Nll,
    bce: Bce,
    bce_with_logits: BceWithLogits,
    mse: Mse,
    l1: L1,
    smooth_l1: SmoothL1,
    huber: Huber,
    kl_div: KlDiv,
    dice: Dice,
    focal: Focal,
    triplet_margin: TripletMargin,
    contrastive: Contrastive,
}
