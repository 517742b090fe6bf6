//! The model's own losses and the experiment's, as sums and weights.

use orchestrator_store::sums::{Mean, StageSums, add_mean};
use orchestrator_toolbox::loss::{self, Terms};
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::{Measured, Measurer, coupled, is_in_stage};
use crate::parts::{Forward, GradientSync, Result, Stop, Sums, batch_seed};

/// The weighting in which every sample counts once. No loss has this name.
const PER_SAMPLE: &str = "";

/// One batch's losses as tensors, of which no number has been read yet.
#[derive(Default)]
pub struct Losses {
    /// Empty unless they are trained on.
    sums: Sums,
    is_trained: bool,
    each: Vec<Loss>,
}

impl Losses {
    /// What is to be differentiated.
    pub fn take_sums(&mut self) -> Sums {
        std::mem::take(&mut self.sums)
    }
}

struct Loss {
    name: String,
    weighting: String,
    /// This rank's samples.
    terms: Terms,
}

impl Measurer {
    pub(super) fn scale(&self, loss: &str) -> f64 {
        self.losses.get(loss).map_or(1.0, |options| options.scale)
    }

    /// Every rank calls it for every batch, with or without samples: a loss may need them all.
    /// `prescale` multiplies the sums that are to be differentiated, and is `None` if none are.
    pub fn losses(
        &self,
        forward: &Forward,
        prescale: Option<f64>,
        sync: &dyn GradientSync,
    ) -> Result<Losses> {
        let Forward { moment, batch, outputs } = forward;
        let mut losses = Losses { is_trained: prescale.is_some(), ..Losses::default() };
        // `whole` has the graph to differentiate, where `terms` are only a part of it.
        let mut add =
            |name: &str, weighting: &str, whole: Option<&Tensor>, terms: Terms| -> Result<()> {
                let weighting = if terms.weights.is_some() { weighting } else { PER_SAMPLE };
                if let Some(prescale) = prescale {
                    let values = whole.unwrap_or(&terms.values).shallow_clone();
                    let sum = losses.sums.entry(weighting.to_owned()).or_default();
                    sum.push((values, self.scale(name) * prescale));
                }
                losses.each.push(Loss {
                    name: name.to_owned(),
                    weighting: weighting.to_owned(),
                    terms,
                });
                Ok(())
            };

        for own in &outputs.losses {
            let weights = own.terms.weights.as_ref().map(Tensor::shallow_clone);
            let terms = Terms { values: own.terms.values.shallow_clone(), weights };
            add(&own.name, &own.weighting, None, terms)?;
        }
        for (name, options) in &self.losses {
            if moment.stage.is_some() && !is_in_stage(options, moment.stage) {
                continue;
            }
            // A table named after a loss of the model's only sets its scale.
            let is_models = outputs.losses.iter().any(|own| own.name == *name);
            let pair = self.bound(&options.binding, &outputs.fields, batch).filter(|_| !is_models);
            if let Some((loss, (output, target))) = self.user_losses.get(name).zip(pair) {
                add(name, name, None, loss.compute(output, target)?)?;
            }
            let Some(kind) = &options.kind else { continue };
            let compute = |output: &Tensor, target: &Tensor| {
                let target = self.without_ignored(&options.binding, target);
                let terms = loss::compute(kind, output, &target, options.binding.class_dim);
                terms.map_err(|error| Stop::invalid(format!("losses.{name}"), error.to_string()))
            };
            if kind.is_batch_coupled() {
                let Some(whole) = coupled::join(sync, pair)? else { continue };
                tch::manual_seed(batch_seed(self.seed, moment) as i64);
                let terms = compute(&whole.output, &whole.target)?;
                add(name, name, Some(&terms.values), whole.own_part(&terms)?)?;
            } else if let Some((output, target)) = pair {
                add(name, name, None, compute(output, target)?)?;
            }
        }
        Ok(losses)
    }

    pub(super) fn sum_losses(
        &self,
        losses: &Losses,
        Forward { moment, batch, outputs }: &Forward,
        measured: &mut Measured,
    ) -> Result<()> {
        let samples = batch.ids.len() as f64;
        let tensors = losses
            .each
            .iter()
            .flat_map(|Loss { terms, .. }| [&terms.values].into_iter().chain(&terms.weights));
        let mut totals = foreach::totals(&tensors.collect::<Vec<_>>())?.into_iter();
        for Loss { name, weighting, terms } in &losses.each {
            let sum = totals.next().unwrap_or_default();
            let weight = terms.weights.as_ref().and_then(|_| totals.next()).unwrap_or(samples);
            add_mean(&mut measured.sums.losses, name, Mean::new(sum, weight));
            if losses.is_trained {
                let shared = *measured.weights.entry(weighting.clone()).or_insert(weight);
                if (shared - weight).abs() > 1e-6 * weight.abs() {
                    return Err(Stop::error(format!(
                        "the loss `{name}` has other weights than the rest of `{weighting}`"
                    )));
                }
            }
        }
        let unweighted = outputs.losses.iter().filter(|own| own.terms.weights.is_none());
        let stage = StageSums {
            samples: batch.ids.len() as u64,
            per_sample_losses: unweighted.map(|own| own.name.clone()).collect(),
        };
        measured.sums.stages.insert(moment.stage.unwrap_or_default().to_owned(), stage);
        // A model may leave a loss out where all its terms are zero. Those samples count all the
        // same, or the divisor would depend on how they were shared out.
        if losses.is_trained {
            measured.weights.insert(PER_SAMPLE.to_owned(), samples);
        }
        Ok(())
    }

    /// Each sample's total loss.
    pub(super) fn per_sample(&self, losses: &Losses) -> Option<Tensor> {
        let scaled = losses.each.iter().map(|Loss { name, terms, .. }| {
            let values = terms.values.detach();
            let means = terms.weights.as_ref().map_or(values.shallow_clone(), |weights| {
                let weights = weights.to_device(values.device());
                (&values / &weights).masked_fill(&weights.eq(0), 0)
            });
            means * self.scale(name)
        });
        scaled.reduce(|total, more| more.to_device(total.device()) + total)
    }
}
