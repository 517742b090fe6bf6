//! A batch's losses and metrics, while their numbers may still be on the way from a GPU.

use std::collections::BTreeMap;
use std::mem::take;

use orchestrator_store::array::Column;
use orchestrator_store::sums::{Mean, MetricSums, add_mean};
use orchestrator_toolbox::deferred::Deferred;
use orchestrator_toolbox::loss::Terms;
use orchestrator_toolbox::metric::Tally;
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::{METRIC_ROWS, Rows};
use crate::parts::{Field, Gpus, Result, Stop};

/// The weighting in which every sample counts once. No loss has this name.
pub(super) const PER_SAMPLE: &str = "";

pub(super) struct Loss {
    pub name: String,
    pub weighting: String,
    /// This rank's samples.
    pub terms: Terms,
}

#[derive(Default)]
pub struct Pending {
    pub(super) samples: f64,
    pub(super) is_trained: bool,
    /// With downloads as their terms.
    pub(super) losses: Vec<Loss>,
    /// Downloads, by the names that the model records them under.
    pub(super) addends: Vec<(String, Tensor)>,
    /// By the names of their losses.
    pub(super) checks: Vec<(String, Deferred<()>)>,
    pub(super) tallies: Vec<(String, Deferred<Tally>)>,
    /// What has been read.
    pub(super) measured: Measured,
    pub(super) columns: Vec<(String, Column)>,
}

#[derive(Default)]
pub struct Measured {
    /// Of each weighting.
    pub weights: BTreeMap<String, f64>,
    pub sums: MetricSums,
}

impl Pending {
    pub fn read(&mut self, gpus: &Gpus) -> Result<&MetricSums> {
        gpus.wait()?;
        for (name, check) in take(&mut self.checks) {
            let refuse = |error| Stop::invalid(format!("losses.{name}"), format!("{error}"));
            check.finish().map_err(refuse)?;
        }
        self.sum_losses()?;
        for (name, sum) in take(&mut self.addends) {
            add_mean(&mut self.measured.sums.scalars, &name, Mean::new(sum.try_into()?, 0.0));
        }
        for (name, tally) in take(&mut self.tallies) {
            let refuse = |error| Stop::invalid(format!("metrics.{name}"), format!("{error}"));
            match tally.finish().map_err(refuse)? {
                Tally::Sums(more) => self.measured.sums.add_sums(&name, more.into_iter())?,
                Tally::Rows(rows) => {
                    let column = Field::Tensor(rows).to_column()?;
                    self.columns.push((format!("{METRIC_ROWS}{name}"), column));
                }
                other => unreachable!("the engine's own toolbox gave {other:?}"),
            }
        }
        Ok(&self.measured.sums)
    }

    pub fn finish(mut self, gpus: &Gpus, rows: &mut Rows) -> Result<Measured> {
        self.read(gpus)?;
        rows.block.fields.extend(self.columns);
        Ok(self.measured)
    }

    fn sum_losses(&mut self) -> Result<()> {
        let (losses, Measured { weights, sums }) = (take(&mut self.losses), &mut self.measured);
        let tensors = losses
            .iter()
            .flat_map(|Loss { terms, .. }| [&terms.values].into_iter().chain(&terms.weights));
        let mut totals = foreach::totals(&tensors.collect::<Vec<_>>())?.into_iter();
        for Loss { name, weighting, terms } in &losses {
            let sum = totals.next().unwrap_or_default();
            let weight = terms.weights.as_ref().and_then(|_| totals.next()).unwrap_or(self.samples);
            add_mean(&mut sums.losses, name, Mean::new(sum, weight));
            if self.is_trained {
                let shared = *weights.entry(weighting.clone()).or_insert(weight);
                if (shared - weight).abs() > 1e-6 * weight.abs() {
                    return Err(Stop::error(format!(
                        "the loss `{name}` has other weights than the rest of `{weighting}`"
                    )));
                }
            }
        }
        // A model may leave a loss out where all its terms are zero. Those samples count all the
        // same, or the divisor would depend on how they were shared out.
        if self.is_trained {
            weights.insert(PER_SAMPLE.to_owned(), self.samples);
        }
        Ok(())
    }
}
