//! A loss's `weight`, where the numbers follow from the data's classes.

use std::collections::BTreeMap;

use orchestrator_vocabulary::loss::{LossKind, Numbers};
use orchestrator_vocabulary::{Invalid, unknown_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "snake_case",
    expecting = "expected a list, \"balanced\", or a number for each class's name"
)]
pub enum ClassWeights {
    /// Each class weighs the same in training, as in scikit-learn.
    Balanced,
    /// A class that isn't named has the weight 1.
    #[serde(untagged)]
    Named(BTreeMap<String, f64>),
}

impl ClassWeights {
    /// The types of loss that take them.
    pub const LOSSES: [&str; 4] = ["cross_entropy", "nll", "dice", "focal"];

    pub(crate) fn validate(&self, target: &str) -> Result<(), Invalid> {
        let message = "goes by the data's classes, so the loss must read the data's `target`";
        Invalid::unless(target == orchestrator_vocabulary::TARGET, "weight", message)?;
        let Self::Named(weights) = self else { return Ok(()) };
        weights.iter().try_for_each(|(name, weight)| {
            let is_weight = weight.is_finite() && *weight >= 0.0;
            Invalid::unless(is_weight, &format!("weight.{name}"), "must be finite, and 0 or more")
        })
    }

    /// `counts` are the training samples of each class number. Without `names`, classes go by
    /// their numbers.
    pub fn for_outputs(
        &self,
        outputs: usize,
        names: &[String],
        counts: impl Iterator<Item = (i64, u64)>,
    ) -> Result<Vec<f64>, Invalid> {
        let mut weights = vec![1.0; outputs];
        match self {
            Self::Balanced => {
                let counts =
                    Vec::from_iter(counts.filter(|it| (0..outputs as i64).contains(&it.0)));
                let mean = counts.iter().map(|it| it.1).sum::<u64>() as f64 / counts.len() as f64;
                counts
                    .iter()
                    .for_each(|&(class, count)| weights[class as usize] = mean / count as f64);
            }
            Self::Named(named) => {
                let numbers = Vec::from_iter((0..outputs).map(|number| number.to_string()));
                let names =
                    if names.is_empty() { &numbers } else { &names[..outputs.min(names.len())] };
                for (name, weight) in named {
                    let class = names.iter().position(|it| it == name).ok_or_else(|| {
                        Invalid::new(format!("weight.{name}"), unknown_name("class", name, names))
                    })?;
                    weights[class] = *weight;
                }
            }
        }
        Ok(weights)
    }

    /// Gives one of the [`LOSSES`](Self::LOSSES) a weight for each output.
    pub fn put(kind: &mut LossKind, weights: Vec<f64>) -> Result<(), Invalid> {
        let along_classes = |has_background: bool| {
            Some(Numbers::Each(
                weights.iter().copied().skip(usize::from(!has_background)).collect(),
            ))
        };
        match kind {
            LossKind::CrossEntropy(loss) => loss.weight = Some(weights),
            LossKind::Nll(loss) => loss.weight = Some(weights),
            LossKind::Dice(loss) => loss.weight = along_classes(loss.include_background),
            LossKind::Focal(loss) => loss.weight = along_classes(loss.include_background),
            _ => {}
        }
        kind.validate()
    }
}
