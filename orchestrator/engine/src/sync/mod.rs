//! Everything that passes between ranks. A step has one collective.

mod group;
mod packet;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::parts::{GradientSync, Gradients, Result, Sums, Trainable, Weighted, Weights};
pub use group::Group;
use packet::Packet;

/// Every rank has the whole model, and a share of each batch.
pub struct DataParallel<'a> {
    group: Group<'a>,
    bucket_bytes: usize,
    /// Each stage's, kept from step to step.
    packets: RefCell<BTreeMap<usize, Packet>>,
}

/// One rank's account of a weighting.
#[derive(Serialize, Deserialize)]
struct Account {
    weight: f64,
    /// The indices of the parameters that it has no gradient for; `None` if it has only weight.
    unused: Option<Vec<usize>>,
}

type Accounts = BTreeMap<String, Account>;

impl Account {
    fn of(Weighted { weight, tensors }: &Weighted) -> Self {
        let unused = (0..tensors.len()).filter(|index| tensors[*index].is_none());
        Self { weight: *weight, unused: (!tensors.is_empty()).then(|| unused.collect()) }
    }

    fn uses(&self, parameter: usize) -> bool {
        self.unused.as_ref().is_some_and(|unused| unused.binary_search(&parameter).is_err())
    }
}

impl<'a> DataParallel<'a> {
    pub fn new(group: Group<'a>, bucket_mb: f64) -> Self {
        let bucket_bytes = (bucket_mb * f64::from(1 << 20)) as usize;
        Self { group, bucket_bytes, packets: RefCell::default() }
    }
}

impl GradientSync for DataParallel<'_> {
    fn rank(&self) -> u32 {
        self.group.rank
    }

    fn world_size(&self) -> u32 {
        self.group.world_size
    }

    fn is_interrupted(&self) -> bool {
        self.group.is_interrupted()
    }

    fn all_gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.group.all_gather(own)
    }

    fn broadcast(&self, weights: &Weights) -> Result<()> {
        self.group.broadcast(weights.all().map(|(_, tensor)| tensor))
    }

    fn backward(
        &self,
        own: &mut Gradients,
        sums: Sums,
        of: &Trainable,
        is_last: bool,
    ) -> Result<()> {
        let packets = self.packets.borrow();
        let packet = packets.get(&of.stage).filter(|_| is_last);
        own.accumulate(sums, &of.parameters, |weighting| {
            packet.filter(|packet| packet.weightings == [weighting])?.buckets.as_ref()
        })
    }

    fn needs_reduction(&self) -> bool {
        !self.group.is_alone() || self.group.overlapping().is_some()
    }

    fn reduce_bytes(
        &self,
        own: &Gradients,
        of: &Trainable,
        buffers: &[&Tensor],
        metadata: &[u8],
    ) -> Result<(Gradients, Vec<Vec<u8>>)> {
        let accounts = own.0.iter().map(|(name, each)| (name.clone(), Account::of(each)));
        let mut sent = postcard::to_stdvec(&Accounts::from_iter(accounts))?;
        sent.extend_from_slice(metadata);
        let new_packet =
            |weightings| Packet::new(&self.group, weightings, of, buffers, self.bucket_bytes);
        // A rank can't know which weightings the others met. It guesses that they are the last
        // step's, and all sum again if not: the layout, and so the rounding, then depends on this
        // step alone.
        let mut packets = self.packets.borrow_mut();
        let mut packet = packets.remove(&of.stage).map_or_else(|| new_packet(Vec::new()), Ok)?;
        let (accounts, metadata) = loop {
            let indices = 0..of.parameters.len();
            let gradients = packet
                .weightings
                .iter()
                .flat_map(|weighting| indices.clone().map(|index| own.get(weighting, index)));
            let gradients = Vec::from_iter(gradients);
            let (mut accounts, mut metadata) = (Vec::<Accounts>::new(), Vec::new());
            for bytes in packet.sum(&self.group, gradients.into_iter(), buffers, &sent)? {
                let (rank, rest) = postcard::take_from_bytes(&bytes)?;
                accounts.push(rank);
                metadata.push(rest.to_vec());
            }
            let met = accounts.iter().flatten().filter(|(_, account)| account.unused.is_some());
            let met = BTreeSet::from_iter(met.map(|(weighting, _)| weighting));
            if met.iter().copied().eq(&packet.weightings) {
                break (accounts, metadata);
            }
            packet = new_packet(met.into_iter().cloned().collect())?;
        };
        if self.group.rank != 0 {
            packet.unpack_buffers(buffers)?;
        }
        let mut reduced = Gradients::default();
        for (weighting, sums) in packet.weightings.iter().zip(&packet.gradients) {
            let accounts = Vec::from_iter(accounts.iter().filter_map(|rank| rank.get(weighting)));
            let is_used = |index: usize| accounts.iter().any(|account| account.uses(index));
            let tensors = (0..sums.len())
                .map(|index| is_used(index).then(|| like(&sums[index], &of.parameters[index])));
            let weight = accounts.iter().map(|account| account.weight).sum();
            reduced.0.insert(weighting.clone(), Weighted { weight, tensors: tensors.collect() });
        }
        packets.insert(of.stage, packet);
        Ok((reduced, metadata))
    }
}

fn like(sum: &Tensor, parameter: &Tensor) -> Tensor {
    match (parameter.device(), parameter.kind()) {
        home if home == (sum.device(), sum.kind()) => sum.shallow_clone(),
        (device, kind) => sum.to_device_(device, kind, false, false),
    }
}
