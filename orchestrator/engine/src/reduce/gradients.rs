//! Gradients of sums: accumulated, reduced over the ranks, and only then divided by their weight.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_torch_ext::{self as ext, foreach};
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
    /// `sums` gives each weighting's sum of terms, with its weight. An undefined sum adds only
    /// weight.
    pub fn accumulate(
        &mut self,
        sums: BTreeMap<String, (Tensor, f64)>,
        parameters: &[Tensor],
    ) -> Result<()> {
        let last = sums.len();
        for (number, (weighting, (sum, weight))) in (1..).zip(sums) {
            let into = self.0.entry(weighting).or_default();
            into.weight += weight;
            if sum.defined() && sum.requires_grad() {
                add(&mut into.tensors, ext::gradients(&sum, parameters, number < last)?)?;
            }
        }
        Ok(())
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
#[derive(Default)]
pub struct Reducer(Option<Packet>);

impl Reducer {
    /// Sums `own` over the ranks, gives all of them rank 0's buffers, and exchanges `note`.
    pub fn reduce<T: Serialize + DeserializeOwned>(
        &mut self,
        group: &Group,
        own: Gradients,
        note: T,
        parameters: &[Tensor],
        weights: &Weights,
    ) -> Result<(Gradients, Vec<T>)> {
        let is_rank_zero = group.rank() == 0;
        if is_rank_zero {
            weights.restore_non_finite_buffers()?;
        }
        if group.is_alone() {
            return Ok((own, vec![note]));
        }
        let accounts = own.0.iter().map(|(name, each)| (name.clone(), Account::of(each)));
        let note = (accounts.collect::<BTreeMap<_, _>>(), note);
        let buffers = tensors(&weights.buffers);
        let new_packet =
            |weightings| Packet::new(weightings, parameters, &buffers, group.note_floats());

        // A rank can't know which weightings the others met. It guesses that they are the last
        // step's, and all sum again if not: the layout, and so the rounding, then depends
        // on this step alone.
        let mut packet = self.0.take().map_or_else(|| new_packet(Vec::new()), Ok)?;
        let notes = loop {
            pack(&own, &packet)?;
            packet.pack_buffers(&buffers, is_rank_zero)?;
            let notes = group.sum_and_exchange(&packet.flat, &note)?;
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
                .map(|index| is_used(index).then(|| sums[index].to_kind(parameters[index].kind())));
            let weight = accounts.iter().map(|account| account.weight).sum();
            reduced.0.insert(weighting.clone(), Weighted { weight, tensors: tensors.collect() });
        }
        self.0 = Some(packet);
        Ok((reduced, notes.into_iter().map(|(_, note)| note).collect()))
    }
}

fn pack(own: &Gradients, packet: &Packet) -> Result<()> {
    let (mut to, mut from, mut unused) = (Vec::new(), Vec::new(), Vec::new());
    for (weighting, places) in packet.weightings.iter().zip(&packet.gradients) {
        for (index, place) in places.iter().enumerate() {
            match own.0.get(weighting).and_then(|each| each.tensors.get(index)?.as_ref()) {
                Some(gradient) => {
                    to.push(place);
                    from.push(gradient);
                }
                None => unused.push(place),
            }
        }
    }
    foreach::copy(&to, &from)?;
    Ok(foreach::fill(&unused, 0.0)?)
}
