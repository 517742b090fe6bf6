//! Everything that passes between ranks. A step has one collective.

mod group;
mod packet;

use std::cell::{RefCell, RefMut};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use tch::Tensor;

use crate::parts::{GradientSync, Gradients, Result, Sums, Trainable, Weighted};
pub use group::Group;
use packet::Packet;

/// Every rank has the whole model, and a share of each batch.
pub struct DataParallel<'a> {
    group: Group<'a>,
    bucket_bytes: usize,
    /// Each stage's, kept from step to step.
    packets: RefCell<BTreeMap<usize, Packet>>,
}

/// For each weighting that a rank has gradients of, the indices of the parameters that have none.
type Unused = BTreeMap<String, Vec<usize>>;

fn unused(own: &[Gradients]) -> Unused {
    let all = own.iter().flat_map(|term| &term.0).filter(|(_, each)| !each.tensors.is_empty());
    let of = |(weighting, each): (&String, &Weighted)| {
        let is_unused = |at: &usize| own.iter().all(|term| term.get(weighting, *at).is_none());
        (weighting.clone(), (0..each.tensors.len()).filter(is_unused).collect())
    };
    all.map(of).collect()
}

impl<'a> DataParallel<'a> {
    pub fn new(group: Group<'a>, bucket_mb: f64) -> Self {
        let bucket_bytes = (bucket_mb * f64::from(1 << 20)) as usize;
        Self { group, bucket_bytes, packets: RefCell::default() }
    }

    /// A stage gains parameters when an optimizer starts late, and then needs a new packet.
    fn packets_for(&self, of: &Trainable) -> RefMut<'_, BTreeMap<usize, Packet>> {
        let mut packets = self.packets.borrow_mut();
        packets.retain(|stage, it| *stage != of.stage || it.parameters == of.parameters.len());
        packets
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
        self.group.gather(own, true)
    }

    fn gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.group.gather(own, false)
    }

    fn broadcast(&self, tensors: &[&Tensor]) -> Result<()> {
        self.group.broadcast(tensors.iter().copied())
    }

    fn backward(
        &self,
        own: &mut Gradients,
        sums: Sums,
        of: &Trainable,
        is_all: bool,
    ) -> Result<()> {
        let packets = self.packets_for(of);
        let packet = packets.get(&of.stage).filter(|_| is_all);
        own.accumulate(sums, &of.parameters, |weighting| {
            packet.filter(|packet| packet.weightings == [weighting])?.buckets.as_ref()
        })
    }

    fn needs_reduction(&self) -> bool {
        !self.group.is_alone() || self.group.overlapping().is_some()
    }

    /// A rank can't know which weightings the others met. It guesses that they are the last step's,
    /// and all sum again if not: the layout, and so the rounding, then depends on this step alone.
    fn send(&self, own: &[Gradients], of: &Trainable, buffers: &[&Tensor], p: f64) -> Result<()> {
        let mut packets = self.packets_for(of);
        let packet = match packets.entry(of.stage) {
            Entry::Occupied(last) => last.into_mut(),
            Entry::Vacant(none) => {
                none.insert(Packet::new(&self.group, Vec::new(), of, buffers, self.bucket_bytes)?)
            }
        };
        packet.send(&self.group, own, buffers)?;
        packet.start_norms(&self.group, p)
    }

    fn reduce_bytes(
        &self,
        own: &[Gradients],
        of: &Trainable,
        buffers: &[&Tensor],
        metadata: &[u8],
    ) -> Result<(Gradients, Vec<Vec<u8>>)> {
        let mut sent = postcard::to_stdvec(&unused(own))?;
        sent.extend_from_slice(metadata);
        let mut packets = self.packets.borrow_mut();
        let packet = packets.get_mut(&of.stage).expect("`send` comes first");
        let (accounts, metadata) = loop {
            let (mut accounts, mut metadata) = (Vec::<Unused>::new(), Vec::new());
            for bytes in packet.receive(&self.group, &sent)? {
                let (rank, rest) = postcard::take_from_bytes(&bytes)?;
                accounts.push(rank);
                metadata.push(rest.to_vec());
            }
            let met = BTreeSet::from_iter(accounts.iter().flat_map(Unused::keys));
            if met.iter().copied().eq(&packet.weightings) {
                break (accounts, metadata);
            }
            let met = met.into_iter().cloned().collect();
            *packet = Packet::new(&self.group, met, of, buffers, self.bucket_bytes)?;
            packet.send(&self.group, own, buffers)?;
        };
        if self.group.rank != 0 {
            packet.unpack_buffers(buffers)?;
        }
        let mut reduced = Gradients::default();
        let sums = packet.gradients[0].chunks(of.parameters.len().max(1));
        for (weighting, sums) in packet.weightings.iter().zip(sums) {
            let unused = Vec::from_iter(accounts.iter().filter_map(|rank| rank.get(weighting)));
            let is_used = |index: usize| unused.iter().any(|it| it.binary_search(&index).is_err());
            let tensors = (0..sums.len()).map(|at| is_used(at).then(|| sums[at].shallow_clone()));
            let norms = packet.norms.as_ref().map(Vec::<f64>::try_from).transpose()?.map(|all| {
                let used = (0..all.len()).filter(|index| is_used(*index));
                Tensor::from_slice(&Vec::from_iter(used.map(|index| all[index])))
            });
            let tensors = tensors.collect();
            reduced.0.insert(weighting.clone(), Weighted { weight: 0.0, tensors, norms });
        }
        Ok((reduced, metadata))
    }
}
