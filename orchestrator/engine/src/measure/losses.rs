//! The model's own losses and the experiment's, as sums and weights.

use std::collections::BTreeMap;

use orchestrator_config::options::parts::LossOptions;
use orchestrator_config::seed;
use orchestrator_store::sums::StageSums;
use orchestrator_toolbox::deferred::Deferred;
use orchestrator_toolbox::loss::{self, Terms};
use orchestrator_vocabulary::TARGET;
use orchestrator_vocabulary::loss::LossKind;
use tch::Tensor;

use super::coupled::{self, Others};
use super::pending::{Loss, PER_SAMPLE, Pending};
use super::{Measurer, is_in_stage};
use crate::parts::{Forward, GradientSync, Result, Stop, Sums, batch_seed};

/// One batch's losses as tensors, of which no number has been read yet.
#[derive(Default)]
pub struct Losses {
    /// Empty unless they are trained on.
    sums: Sums,
    is_trained: bool,
    each: Vec<Loss>,
    checks: Vec<(String, Deferred<()>)>,
}

/// What the losses that couple a batch need of its other shards, by their names.
pub type Joined<'a> = BTreeMap<&'a str, Others>;

impl Losses {
    /// What is to be differentiated.
    pub fn take_sums(&mut self) -> Sums {
        std::mem::take(&mut self.sums)
    }
}

fn is_due(loss: &LossOptions, Forward { moment, .. }: &Forward) -> bool {
    moment.stage.is_none() || is_in_stage(loss, moment.stage)
}

impl Measurer {
    pub(super) fn scale(&self, loss: &str) -> f64 {
        self.losses.get(loss).map_or(1.0, |options| options.scale)
    }

    pub fn couples_batches(&self) -> bool {
        self.coupled().next().is_some()
    }

    fn coupled(&self) -> impl Iterator<Item = (&String, &LossOptions)> {
        self.losses
            .iter()
            .filter(|(_, it)| it.kind.as_ref().is_some_and(LossKind::is_batch_coupled))
    }

    /// Every rank calls it with all its shards of a batch, with or without samples.
    pub fn join(&self, forwards: &[Forward], sync: &dyn GradientSync) -> Result<Vec<Joined<'_>>> {
        let mut joined = Vec::from_iter(forwards.iter().map(|_| Joined::new()));
        for (name, options) in self.coupled().filter(|(_, it)| is_due(it, &forwards[0])) {
            let own = Vec::from_iter(forwards.iter().map(|each| self.pair(name, options, each)));
            for (all, others) in joined.iter_mut().zip(coupled::exchange(sync, &own)?) {
                all.insert(name, others);
            }
        }
        Ok(joined)
    }

    /// The output and target of a loss of the experiment.
    fn pair<'a>(&self, name: &str, loss: &LossOptions, of: &'a Forward) -> Option<[&'a Tensor; 2]> {
        // A table named after a loss of the model's only sets its scale.
        let is_models = of.outputs.losses.iter().any(|own| own.name == name);
        self.bound(&loss.binding, &of.outputs.fields, &of.batch)
            .filter(|_| !is_models)
            .map(Into::into)
    }

    /// Whether every sample of the run is known to weigh 1 in it. It can then share its backward
    /// pass and its place in the sum with the losses that have no weights.
    fn weighs_all_alike(&self, loss: &LossOptions, output: &Tensor, of: &Forward) -> bool {
        let has_no_weights = match &loss.kind {
            Some(LossKind::CrossEntropy(options)) => options.weight.is_none(),
            Some(LossKind::Nll(options)) => options.weight.is_none(),
            _ => false,
        };
        let is_datas = loss.binding.target == TARGET && !of.outputs.fields.contains_key(TARGET);
        has_no_weights && is_datas && self.counts_every_label && output.dim() == 2
    }

    /// `prescale` multiplies the sums that are to be differentiated, and is `None` if none are.
    pub fn losses(
        &self,
        forward: &Forward,
        joined: &Joined,
        prescale: Option<f64>,
    ) -> Result<Losses> {
        let Forward { moment, shard, outputs, .. } = forward;
        // Other shards have drawn from the generator since this one's forward pass.
        if !joined.is_empty() {
            let seed = seed::derive(batch_seed(self.seed, moment), "losses", &[(*shard).into()]);
            tch::manual_seed(seed as i64);
        }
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
        for (name, options) in self.losses.iter().filter(|(_, loss)| is_due(loss, forward)) {
            let Some([output, target]) = self.pair(name, options, forward) else { continue };
            if let Some(loss) = self.user_losses.get(name) {
                add(name, name, None, loss.compute(output, target)?)?;
            }
            let Some(kind) = &options.kind else { continue };
            let mut compute = |output: &Tensor, target: &Tensor| {
                let target = self.without_ignored(&options.binding, target);
                let (class_dim, awaited) = (options.binding.class_dim, &self.gpus.devices);
                let (terms, check) = loss::start(kind, output, &target, class_dim, awaited)
                    .map_err(|error| Stop::invalid(format!("losses.{name}"), error.to_string()))?;
                losses.checks.push((name.clone(), check));
                Result::<_>::Ok(terms)
            };
            if let Some(others) = joined.get(name.as_str()) {
                let whole = others.around([output, target])?;
                tch::manual_seed(batch_seed(self.seed, moment) as i64);
                let terms = compute(&whole.output, &whole.target)?;
                add(name, name, Some(&terms.values), whole.own_part(&terms)?)?;
            } else {
                let mut terms = compute(output, target)?;
                terms.weights.take_if(|_| self.weighs_all_alike(options, output, forward));
                add(name, name, None, terms)?;
            }
        }
        Ok(losses)
    }

    pub(super) fn download_losses(
        &self,
        Losses { mut each, checks, is_trained, .. }: Losses,
        Forward { moment, batch, outputs, .. }: &Forward,
    ) -> Pending {
        for Loss { terms, .. } in &mut each {
            for tensor in [&mut terms.values].into_iter().chain(&mut terms.weights) {
                *tensor = self.gpus.download(tensor);
            }
        }
        let samples = batch.ids.len() as f64;
        let mut pending =
            Pending { samples, is_trained, losses: each, checks, ..Pending::default() };
        let addends = outputs.addends.iter();
        pending.addends.extend(addends.map(|(name, sum)| (name.clone(), self.gpus.download(sum))));
        let unweighted = outputs.losses.iter().filter(|own| own.terms.weights.is_none());
        let stage = StageSums {
            samples: batch.ids.len() as u64,
            per_sample_losses: unweighted.map(|own| own.name.clone()).collect(),
        };
        let sums = &mut pending.measured.sums;
        sums.stages.insert(moment.stage.unwrap_or_default().to_owned(), stage);
        sums.scalars.clone_from(&outputs.scalars);
        pending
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
