//! Sums and weights, which add up to the same totals however samples are shared out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::number::Exact;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    pub sum: Exact,
    pub weight: Exact,
}

impl Mean {
    pub fn new(sum: f64, weight: f64) -> Self {
        Self { sum: Exact(sum), weight: Exact(weight) }
    }

    /// `None` if nothing counted.
    pub fn value(self) -> Option<f64> {
        (self.weight.0 != 0.0).then(|| self.sum.0 / self.weight.0)
    }

    pub fn is_finite(self) -> bool {
        self.sum.0.is_finite() && self.weight.0.is_finite()
    }
}

pub type Means = BTreeMap<String, Mean>;

pub fn add_mean(means: &mut Means, name: &str, more: Mean) {
    match means.get_mut(name) {
        Some(mean) => *mean = Mean::new(mean.sum.0 + more.sum.0, mean.weight.0 + more.weight.0),
        None => drop(means.insert(name.to_owned(), more)),
    }
}

pub fn add_means(means: &mut Means, more: &Means) {
    more.iter().for_each(|(name, mean)| add_mean(means, name, *mean));
}

/// All that a batch, a step or a phase has counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricSums {
    pub losses: Means,
    /// What plugins recorded.
    pub scalars: Means,
    /// Each built-in metric's own counts.
    #[serde(with = "crate::packed")]
    pub sums: BTreeMap<String, Vec<Exact>>,
    /// By stage; the name is empty where there is none.
    pub stages: BTreeMap<String, StageSums>,
}

/// A model may leave a loss out of a batch, or of one rank's share. Those samples count as zeros,
/// or the mean would depend on how they were shared out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageSums {
    pub samples: u64,
    /// The losses without weights that the model gave at all.
    pub per_sample_losses: BTreeSet<String>,
}

impl MetricSums {
    /// A loss that had no weight adds nothing.
    pub fn mean_losses(&self) -> impl Iterator<Item = (&String, f64)> {
        self.losses.iter().map(|(name, mean)| {
            let stages =
                self.stages.values().filter(|stage| stage.per_sample_losses.contains(name));
            let samples =
                stages.map(|stage| stage.samples as f64).reduce(|total, more| total + more);
            (name, Mean::new(mean.sum.0, samples.unwrap_or(mean.weight.0)).value().unwrap_or(0.0))
        })
    }

    pub fn add_sums(
        &mut self,
        name: &str,
        more: impl ExactSizeIterator<Item = f64>,
    ) -> Result<(), String> {
        let sums = match self.sums.get_mut(name) {
            Some(sums) => sums,
            None => self.sums.entry(name.to_owned()).or_insert(vec![Exact(0.0); more.len()]),
        };
        if sums.len() != more.len() {
            return Err(format!(
                "the metric `{name}` met outputs with different numbers of classes"
            ));
        }
        sums.iter_mut().zip(more).for_each(|(sum, more)| sum.0 += more);
        Ok(())
    }

    /// As `add`, without the copies where there is nothing yet, as in most of a step.
    pub fn absorb(&mut self, more: Self) -> Result<(), String> {
        if *self != Self::default() {
            return self.add(&more);
        }
        *self = more;
        Ok(())
    }

    pub fn add(&mut self, more: &Self) -> Result<(), String> {
        add_means(&mut self.losses, &more.losses);
        add_means(&mut self.scalars, &more.scalars);
        for (name, more) in &more.stages {
            let stage = self.stages.entry(name.clone()).or_default();
            stage.samples += more.samples;
            stage.per_sample_losses.extend(more.per_sample_losses.iter().cloned());
        }
        more.sums
            .iter()
            .try_for_each(|(name, sums)| self.add_sums(name, sums.iter().map(|sum| sum.0)))
    }
}
