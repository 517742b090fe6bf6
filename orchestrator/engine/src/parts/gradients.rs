//! Gradients of sums: accumulated, reduced over the ranks, and only then divided by their weight.

use std::collections::BTreeMap;

use orchestrator_collectives::Buckets;
use orchestrator_torch_ext::{self as ext, foreach};
use tch::{Device, Kind, Tensor};

use super::stop::Result;

/// Each weighting's terms with their factors, whose sum is to be differentiated.
pub type Sums = BTreeMap<String, Vec<(Tensor, f64)>>;

/// By weighting: losses with different weights have different divisors, so they can't share a sum.
#[derive(Default)]
pub struct Gradients(pub BTreeMap<String, Weighted>);

#[derive(Default)]
pub struct Weighted {
    pub weight: f64,
    /// By parameter; `None` for one that wasn't used. Empty until a sum has had a graph.
    pub tensors: Vec<Option<Tensor>>,
    /// A download of the norms of those that there are, where that cost no wait of its own.
    pub norms: Option<Tensor>,
}

/// The gradient of the losses' means.
pub struct Normalised {
    /// By parameter.
    pub tensors: Vec<Option<Tensor>>,
    /// Of those that there are, if known already. They are finite then.
    pub norms: Option<Vec<f64>>,
}

impl Gradients {
    /// Adds the gradients of each weighting's sum of terms. Those of a weighting that has
    /// `buckets` start on their way to the other ranks meanwhile.
    pub fn accumulate<'a>(
        &mut self,
        sums: Sums,
        parameters: &[Tensor],
        buckets: impl Fn(&str) -> Option<&'a Buckets>,
    ) -> Result<()> {
        let count = sums.len();
        for (number, (weighting, sum)) in (1..).zip(sums) {
            if !sum.iter().any(|(values, _)| values.requires_grad()) {
                continue;
            }
            let buckets = buckets(&weighting);
            let earlier = &mut self.0.entry(weighting).or_default().tensors;
            earlier.resize_with(parameters.len(), || None);
            let backward = || ext::gradients_of_sum(&sum, parameters, number < count);
            let gradients = match buckets {
                Some(buckets) => buckets.overlap(earlier, backward)?.0,
                None => backward(),
            };
            add(earlier, gradients?)?;
        }
        Ok(())
    }

    /// Only with one weighting do these give the norms of the whole gradient. Gives whether it has
    /// started a download.
    pub fn start_norms(&mut self, p: f64) -> Result<bool> {
        let trained = self.0.values_mut().filter(|each| !each.tensors.is_empty());
        let [Weighted { tensors, norms: norms @ None, .. }] = &mut Vec::from_iter(trained)[..]
        else {
            return Ok(false);
        };
        *norms = foreach::start_norms(&Vec::from_iter(tensors.iter().flatten()), p)?;
        Ok(norms.is_some())
    }

    pub fn add(&mut self, more: Self) -> Result<()> {
        for (weighting, more) in more.0 {
            add(&mut self.0.entry(weighting).or_default().tensors, more.tensors)?;
        }
        Ok(())
    }

    pub fn convert(&mut self, device: Device, kind: Kind) {
        let all = self.0.values_mut().flat_map(|each| each.tensors.iter_mut().flatten());
        all.for_each(|gradient| convert(gradient, device, kind));
    }

    pub fn weigh(&mut self, weights: &BTreeMap<String, f64>) {
        for (weighting, weight) in weights {
            self.0.entry(weighting.clone()).or_default().weight += weight;
        }
    }

    pub fn are_finite(&self) -> Result<bool> {
        let all = self.0.values().flat_map(|each| each.tensors.iter().flatten());
        Ok(foreach::all_finite(&Vec::from_iter(all))?)
    }

    pub fn get(&self, weighting: &str, parameter: usize) -> Option<&Tensor> {
        self.0.get(weighting)?.tensors.get(parameter)?.as_ref()
    }

    /// Given that each sum was multiplied by `prescale`. A weighting with no weight adds nothing.
    pub fn normalised(self, prescale: f64, parameters: &[Tensor]) -> Result<Normalised> {
        let (mut total, mut known) = (Vec::new(), None);
        let counts = |each: &Weighted| each.weight != 0.0 && !each.tensors.is_empty();
        for Weighted { weight, tensors, norms } in self.0.into_values().filter(counts) {
            let factor = 1.0 / (prescale * weight);
            if factor as f32 != 1.0 {
                foreach::mul(&tensors.iter().flatten().collect::<Vec<_>>(), factor)?;
            }
            add(&mut total, tensors)?;
            let norms = norms.map(Vec::<f64>::try_from).transpose()?;
            known = norms.map(|norms| Vec::from_iter(norms.iter().map(|it| it * factor.abs())));
        }
        total.resize_with(parameters.len(), || None);
        for (gradient, parameter) in total.iter_mut().zip(parameters) {
            let kind = parameter.kind();
            gradient.iter_mut().for_each(|gradient| convert(gradient, parameter.device(), kind));
            // A sum that was finite may not be so in half precision.
            known.take_if(|_| kind == Kind::Half);
        }
        let norms = known.filter(|norms| norms.iter().all(|norm| (*norm as f32).is_finite()));
        Ok(Normalised { tensors: total, norms })
    }
}

fn convert(gradient: &mut Tensor, device: Device, kind: Kind) {
    if (gradient.device(), gradient.kind()) != (device, kind) {
        *gradient = gradient.to_device_(device, kind, false, false);
    }
}

fn add(total: &mut Vec<Option<Tensor>>, more: Vec<Option<Tensor>>) -> Result<()> {
    total.resize_with(more.len().max(total.len()), || None);
    let (mut to, mut from) = (Vec::new(), Vec::new());
    for (total, more) in total.iter_mut().zip(more) {
        match (total, more) {
            (Some(total), Some(more)) => {
                to.push(&*total);
                from.push(more);
            }
            (total @ None, more) => *total = more,
            (Some(_), None) => {}
        }
    }
    Ok(foreach::add(&to, &from, 1.0)?)
}
