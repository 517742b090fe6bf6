//! The model's own losses and the experiment's, as sums and weights.

use orchestrator_core::tally::{Mean, StageTally, add_mean};
use orchestrator_toolbox::loss::{self, Terms};
use tch::{Kind, Tensor};

use super::{Measured, Measurer, Pass, bound, coupled};
use crate::data::Batch;
use crate::plugins::Outputs;
use crate::reduce::Group;
use crate::stop::{Result, Stop};

/// The weighting in which every sample counts once. No loss has this name.
const PER_SAMPLE: &str = "";

impl Measurer {
    pub(super) fn scale(&self, loss: &str) -> f64 {
        self.losses.get(loss).map_or(1.0, |options| options.scale)
    }

    /// With `per_sample`, also gives each sample's total loss.
    pub(super) fn apply_losses(
        &self,
        group: &Group,
        pass: Pass,
        (batch, outputs): (&Batch, &Outputs),
        per_sample: bool,
        measured: &mut Measured,
    ) -> Result<Option<Tensor>> {
        let mut sample_losses: Option<Tensor> = None;
        // `whole` has the graph to differentiate; `own` are this rank's samples among those terms.
        let mut add = |name: &str, weighting: &str, whole: &Tensor, own: &Terms| -> Result<()> {
            let total = |tensor: &Tensor| tensor.detach().f_sum(Kind::Double)?.f_double_value(&[]);
            let weight = own.weights.as_ref().map_or(Ok(batch.ids.len() as f64), total)?;
            add_mean(&mut measured.tallies.losses, name, Mean::new(total(&own.values)?, weight));
            let scale = self.scale(name);
            if per_sample {
                let values = own.values.detach();
                let means = own.weights.as_ref().map_or(values.shallow_clone(), |weights| {
                    (&values / weights).masked_fill(&weights.eq(0), 0)
                });
                sample_losses = Some(
                    sample_losses
                        .take()
                        .into_iter()
                        .fold(means * scale, |total, before| total + before),
                );
            }
            let Some(prescale) = pass.prescale else { return Ok(()) };
            let sum = whole.f_sum(whole.kind())?.f_mul_scalar(scale * prescale)?;
            let weighting = if own.weights.is_some() { weighting } else { PER_SAMPLE };
            match measured.sums.get_mut(weighting) {
                None => drop(measured.sums.insert(weighting.to_owned(), (sum, weight))),
                Some((before, shared)) if (*shared - weight).abs() <= 1e-6 * weight.abs() => {
                    *before = before.f_add(&sum)?
                }
                Some(_) => {
                    return Err(Stop::error(format!(
                        "the loss `{name}` has other weights than the rest of `{weighting}`"
                    )));
                }
            }
            Ok(())
        };

        for own in &outputs.losses {
            add(&own.name, &own.weighting, &own.terms.values, &own.terms)?;
        }
        for (name, options) in &self.losses {
            let in_stage = pass.stage.is_none()
                || options.stage.is_none()
                || options.stage.as_deref() == pass.stage;
            let Some(kind) = options.kind.as_ref().filter(|_| in_stage) else { continue };
            // A table named after a loss of the model's only sets its scale.
            let is_models = outputs.losses.iter().any(|own| own.name == *name);
            let pair = bound(&options.binding, &outputs.fields, batch).filter(|_| !is_models);
            let compute = |output: &Tensor, target: &Tensor| {
                let terms = loss::compute(kind, output, target, options.binding.class_dim);
                terms.map_err(|error| Stop::invalid(format!("losses.{name}"), error.to_string()))
            };
            if kind.is_batch_coupled() {
                let Some(whole) = coupled::join(group, pair)? else { continue };
                tch::manual_seed(pass.seed as i64);
                let terms = compute(&whole.output, &whole.target)?;
                add(name, name, &terms.values, &whole.own_part(&terms)?)?;
            } else if let Some((output, target)) = pair {
                let terms = compute(output, target)?;
                add(name, name, &terms.values, &terms)?;
            }
        }
        let unweighted = outputs.losses.iter().filter(|own| own.terms.weights.is_none());
        let stage = StageTally {
            samples: batch.ids.len() as u64,
            per_sample_losses: unweighted.map(|own| own.name.clone()).collect(),
        };
        measured.tallies.stages.insert(pass.stage.unwrap_or_default().to_owned(), stage);
        // A model may leave a loss out where all its terms are zero. Those samples count all the
        // same, or the divisor would depend on how they were shared out.
        if pass.prescale.is_some() && !measured.sums.contains_key(PER_SAMPLE) {
            measured.sums.insert(PER_SAMPLE.to_owned(), (Tensor::new(), batch.ids.len() as f64));
        }
        Ok(sample_losses)
    }
}
