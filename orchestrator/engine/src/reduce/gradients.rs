//! Gradients of sums: accumulated, reduced over the ranks, and only then divided by their weight.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_torch_ext::{self as ext, Buckets, foreach};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::Group;
use super::packet::Packet;
use crate::state::{Weights, tensors};
use crate::stop::Result;

/// By weighting: losses with different weights have different divisors, so they can't share a sum.
#[derive(Default)]
pub struct Gradients(BTreeMap<String, Weighted>);

#[derive(Default)]
struct Weighted {
    weight: f64,
    /// By parameter; `None` for one that wasn't used. Empty until a sum has had a graph.
    tensors: Vec<Option<Tensor>>,
}

impl Gradients {
    /// Adds the gradients of each weighting's sum of terms. `last` is given with a stage's last
    /// batch, whose backward pass the reduction can overlap.
    pub fn accumulate(
        &mut self,
        sums: BTreeMap<String, Vec<(Tensor, f64)>>,
        parameters: &[Tensor],
        last: Option<&Reducer>,
    ) -> Result<()> {
        let count = sums.len();
        for (number, (weighting, sum)) in (1..).zip(sums) {
            if !sum.iter().any(|(values, _)| values.requires_grad()) {
                continue;
            }
            let buckets = last.and_then(|reducer| reducer.buckets_for(&weighting));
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

    pub fn weigh(&mut self, weights: BTreeMap<String, f64>) {
        for (weighting, weight) in weights {
            self.0.entry(weighting).or_default().weight += weight;
        }
    }

    pub fn are_finite(&self) -> Result<bool> {
        let all = self.0.values().flat_map(|each| each.tensors.iter().flatten());
        Ok(foreach::all_finite(&Vec::from_iter(all))?)
    }

    fn get(&self, weighting: &str, parameter: usize) -> Option<&Tensor> {
        self.0.get(weighting)?.tensors.get(parameter)?.as_ref()
    }

    /// The gradient of the losses' means, given that each sum was multiplied by `prescale`.
    /// A weighting with no weight adds nothing.
    pub fn normalised(self, prescale: f64, parameters: usize) -> Result<Vec<Option<Tensor>>> {
        let mut total = Vec::new();
        let counts = |each: &Weighted| each.weight != 0.0 && !each.tensors.is_empty();
        for Weighted { weight, tensors } in self.0.into_values().filter(counts) {
            let factor = 1.0 / (prescale * weight);
            if factor as f32 != 1.0 {
                foreach::mul(&tensors.iter().flatten().collect::<Vec<_>>(), factor)?;
            }
            add(&mut total, tensors)?;
        }
        total.resize_with(parameters, || None);
        Ok(total)
    }
}

fn add(total: &mut Vec<Option<Tensor>>, more: Vec<Option<Tensor>>) -> Result<()> {
    total.resize_with(more.len(), || None);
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

/// One rank's account of a weighting.
#[derive(Serialize, Deserialize)]
struct Account {
    weight: f64,
    /// The indices of the parameters that it has no gradient for; `None` if it has only weight.
    unused: Option<Vec<usize>>,
}

impl Account {
    fn of(Weighted { weight, tensors }: &Weighted) -> Self {
        let unused = (0..tensors.len()).filter(|index| tensors[*index].is_none());
        Self { weight: *weight, unused: (!tensors.is_empty()).then(|| unused.collect()) }
    }

    fn uses(&self, parameter: usize) -> bool {
        self.unused.as_ref().is_some_and(|unused| unused.binary_search(&parameter).is_err())
    }
}

/// Reduces one stage's gradients, and keeps the packet from step to step.
pub struct Reducer {
    /// The parameters' indices, as their gradients are likely to come.
    order: Vec<usize>,
    packet: Option<Packet>,
}

impl Reducer {
    /// Layers are mostly used in the order in which they were made, and backward reverses that.
    pub fn new(names: &[String], weights: &Weights) -> Self {
        let indices: BTreeMap<&String, usize> = names.iter().zip(0..).collect();
        let order = weights.creation_order.iter().rev().filter_map(|name| indices.get(name));
        Self { order: order.copied().collect(), packet: None }
    }

    fn buckets_for(&self, weighting: &str) -> Option<&Buckets> {
        self.packet.as_ref().filter(|packet| packet.weightings == [weighting])?.buckets.as_ref()
    }

    /// Sums `own` over the ranks, gives all of them rank 0's buffers, and exchanges `note`.
    pub fn reduce<T: Serialize + DeserializeOwned>(
        &mut self,
        group: &Group,
        own: &mut Gradients,
        note: T,
        parameters: &[Tensor],
        weights: &Weights,
    ) -> Result<(Gradients, Vec<T>)> {
        let is_rank_zero = group.rank() == 0;
        if is_rank_zero {
            weights.restore_non_finite_buffers()?;
        }
        if group.is_alone() && group.overlapping().is_none() {
            return Ok((std::mem::take(own), vec![note]));
        }
        let accounts = own.0.iter().map(|(name, each)| (name.clone(), Account::of(each)));
        let note = (accounts.collect::<BTreeMap<_, _>>(), note);
        let buffers = tensors(&weights.buffers);
        let new_packet =
            |weightings| Packet::new(group, weightings, (parameters, &self.order), &buffers);

        // A rank can't know which weightings the others met. It guesses that they are the last
        // step's, and all sum again if not: the layout, and so the rounding, then depends
        // on this step alone.
        let mut packet = self.packet.take().map_or_else(|| new_packet(Vec::new()), Ok)?;
        let notes = loop {
            let gradients: Vec<_> = packet
                .weightings
                .iter()
                .flat_map(|weighting| (0..parameters.len()).map(|index| own.get(weighting, index)))
                .collect();
            let notes = packet.sum(group, gradients.into_iter(), &buffers, &note)?;
            let met: BTreeSet<&String> = notes
                .iter()
                .flat_map(|(accounts, _)| accounts)
                .filter_map(|(weighting, account)| account.unused.is_some().then_some(weighting))
                .collect();
            if met.iter().copied().eq(&packet.weightings) {
                break notes;
            }
            packet = new_packet(met.into_iter().cloned().collect())?;
        };
        if !is_rank_zero {
            packet.unpack_buffers(&buffers)?;
        }

        let mut reduced = Gradients::default();
        for (weighting, sums) in packet.weightings.iter().zip(&packet.gradients) {
            let accounts: Vec<_> =
                notes.iter().filter_map(|(accounts, _)| accounts.get(weighting)).collect();
            let is_used = |index: usize| accounts.iter().any(|account| account.uses(index));
            let tensors = (0..sums.len())
                .map(|index| is_used(index).then(|| like(&sums[index], &parameters[index])));
            let weight = accounts.iter().map(|account| account.weight).sum();
            reduced.0.insert(weighting.clone(), Weighted { weight, tensors: tensors.collect() });
        }
        self.packet = Some(packet);
        Ok((reduced, notes.into_iter().map(|(_, note)| note).collect()))
    }
}

fn like(sum: &Tensor, parameter: &Tensor) -> Tensor {
    match (parameter.device(), parameter.kind()) {
        home if home == (sum.device(), sum.kind()) => sum.shallow_clone(),
        (device, kind) => sum.to_device_(device, kind, false, false),
    }
}
