//! The ranks as a group, over whichever backends their placement needs.
//!
//! Each rank's metadata rides at the end of a sum, in a place of its own where the others put
//! zeros, and three bytes to a float, which holds them exactly. So it costs no collective beside
//! the gradients'.

use std::cell::Cell;
use std::fs::File;
use std::time::Instant;

use orchestrator_collectives::{
    Aborter, Collectives, Order, ProcessGroup, Rendezvous, SharedGroup, Store,
};
use orchestrator_protocol::message::{Cause, Placement};
use orchestrator_protocol::status::{self, Activity};
use orchestrator_torch_ext::with_bytes_mut;
use orchestrator_vocabulary::FailureKind;

use tch::{Device, Kind, Tensor};

use crate::parts::{Reporter, Result, Shards, Stop};
use crate::state::CommittedState;

/// For each shard. Fixed, since a sum's rounding depends on the length of what is summed. All ranks'
/// longer metadata follows in one more collective.
const METADATA_FLOATS: usize = 512;
/// The metadata's length, in two, and whether its rank was asked to stop.
const HEAD_FLOATS: usize = 3;

pub struct Group<'a> {
    pub rank: u32,
    pub world_size: u32,
    /// Where gradients are summed.
    pub device: Device,
    /// Of the gradients' sums, with fixed shards.
    pub order: Option<Order>,
    /// The room for each rank's metadata.
    place_floats: usize,
    reporter: &'a dyn Reporter,
    committed: &'a CommittedState,
    /// For CPU tensors, where all ranks have the same supervisor.
    memory: Option<SharedGroup>,
    /// For CPU tensors otherwise.
    gloo: Option<ProcessGroup>,
    /// For tensors on the first GPU.
    gpu: Option<ProcessGroup>,
    interrupt_is_agreed: Cell<bool>,
}

impl<'a> Group<'a> {
    pub fn join(
        rendezvous: Rendezvous,
        shared_memory: Option<&File>,
        placement: &Placement,
        shards: Option<u32>,
        reporter: &'a dyn Reporter,
        committed: &'a CommittedState,
    ) -> Result<Self> {
        let (Rendezvous { rank, world_size, .. }, gpu) = (&rendezvous, placement.gpus.first());
        let shards = Shards::new(shards, *rank, *world_size);
        let mut group = Self {
            order: shards.are_fixed.then(|| shards.order()),
            place_floats: METADATA_FLOATS * shards.of(0).len(),
            rank: *rank,
            world_size: *world_size,
            device: gpu.map_or(Device::Cpu, |gpu| Device::Cuda(*gpu as usize)),
            reporter,
            committed,
            memory: None,
            gloo: None,
            gpu: None,
            interrupt_is_agreed: Cell::new(false),
        };
        if let Some(file) = shared_memory {
            group.memory =
                Some(group.joining(false, || SharedGroup::join(file, *rank, *world_size))?);
        }
        let needs_gloo = !group.is_alone() && group.memory.is_none();
        let gpu = gpu.filter(|_| !group.is_alone() || placement.nccl);
        if needs_gloo || gpu.is_some() {
            let mut store = group.joining(false, || Store::open(rendezvous))?;
            if needs_gloo {
                group.gloo = Some(group.joining(false, || ProcessGroup::gloo(&mut store))?);
            }
            if let Some(gpu) = gpu {
                group.gpu = Some(group.joining(placement.nccl, || match placement.nccl {
                    true => ProcessGroup::nccl(&mut store, *gpu),
                    false => ProcessGroup::gloo(&mut store),
                })?);
            }
        } else {
            // `MASTER_PORT` stays this run's, though nothing needs the store.
            std::mem::forget(rendezvous.listener);
        }
        Ok(group)
    }

    /// For the collectives on the GPU.
    pub fn aborter(&self) -> Option<Aborter> {
        self.gpu.as_ref().map(ProcessGroup::aborter)
    }

    /// The backend that can sum gradients while backward goes on. Through shared memory, the ranks'
    /// own cores do the summing, so nothing is gained by it.
    pub fn overlapping(&self) -> Option<&ProcessGroup> {
        self.gpu.as_ref().or(self.gloo.as_ref())
    }

    pub fn is_alone(&self) -> bool {
        self.world_size == 1
    }

    pub fn is_interrupted(&self) -> bool {
        if self.is_alone() {
            self.reporter.is_interrupted()
        } else {
            self.interrupt_is_agreed.get()
        }
    }

    /// The room that all ranks' metadata takes at the end of a sum.
    pub fn metadata_floats(&self) -> i64 {
        self.place_floats as i64 * i64::from(self.world_size)
    }

    /// Unless it is `to_all`, only rank 0 is sure to get them.
    pub fn gather(&self, bytes: &[u8], to_all: bool) -> Result<Vec<Vec<u8>>> {
        let flat = Tensor::f_zeros([1, self.metadata_floats()], (Kind::Float, Device::Cpu))?;
        self.sum_and_gather((&flat, None), bytes, to_all)
    }

    /// Sums `terms`, which are on the CPU, over the ranks: all but their last
    /// [`metadata_floats`](Self::metadata_floats).
    pub fn sum_and_gather(
        &self,
        (terms, order): (&Tensor, Option<&Order>),
        bytes: &[u8],
        to_all: bool,
    ) -> Result<Vec<Vec<u8>>> {
        if self.is_alone() {
            return Ok(vec![bytes.to_vec()]);
        }
        let (each, first_row) = (self.place_floats, terms.f_get(0)?);
        let rides = |length: usize| length <= (each - HEAD_FLOATS) * 3;
        let mut floats = vec![0f32; self.metadata_floats() as usize];
        let (head, body) = floats[self.rank as usize * each..][..each].split_at_mut(HEAD_FLOATS);
        head.copy_from_slice(
            &[bytes.len() & 0xFF_FFFF, bytes.len() >> 24, self.reporter.is_interrupted().into()]
                .map(|word| word as f32),
        );
        let (short, long) = if rides(bytes.len()) { (bytes, &[][..]) } else { (&[][..], bytes) };
        for (float, three) in body.iter_mut().zip(short.chunks(3)) {
            *float = three.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte)) as f32;
        }
        swap_tail(&first_row, &mut floats)?;
        self.wait(|| self.on_host().sum(terms, order))?;
        swap_tail(&first_row, &mut floats)?;

        let (mut ranks, mut lengths) = (Vec::new(), Vec::new());
        for floats in floats.chunks(each) {
            let length = floats[0] as usize | (floats[1] as usize) << 24;
            self.interrupt_is_agreed.set(self.interrupt_is_agreed.get() || floats[2] != 0.0);
            let (here, later) = if rides(length) { (length, 0) } else { (0, length) };
            let words = floats[HEAD_FLOATS..].iter().map(|float| (*float as u32).to_le_bytes());
            ranks.push(Vec::from_iter(words.flat_map(|word| word.into_iter().take(3)).take(here)));
            lengths.push(later);
        }
        if lengths.iter().any(|length| *length > 0) {
            let mut rest = self.wait(|| self.on_host().gather(long, &lengths, to_all))?.into_iter();
            for (bytes, length) in ranks.iter_mut().zip(lengths) {
                bytes.extend(rest.by_ref().take(length));
            }
        }
        Ok(ranks)
    }

    /// Gives every rank the values that rank 0 has.
    pub fn broadcast<'t>(&self, tensors: impl IntoIterator<Item = &'t Tensor>) -> Result<()> {
        for tensor in tensors.into_iter().filter(|tensor| !self.is_alone() && tensor.numel() > 0) {
            let (backend, device): (&dyn Collectives, _) = match &self.gpu {
                Some(gpu) if tensor.device().is_cuda() => (gpu, self.device),
                _ => (self.on_host(), Device::Cpu),
            };
            let dense = tensor.detach().f_to_device(device)?.f_contiguous()?;
            let bytes = dense.f_view([-1])?.f_view_dtype(Kind::Uint8)?;
            self.wait(|| backend.broadcast(&bytes, 0))?;
            tensor.detach().f_copy_(&dense)?;
        }
        Ok(())
    }

    fn on_host(&self) -> &dyn Collectives {
        match (&self.memory, &self.gloo) {
            (Some(memory), _) => memory,
            (None, Some(gloo)) => gloo,
            (None, None) => unreachable!("a rank that is alone has nobody to ask"),
        }
    }

    /// Runs a collective, and says in the shared status that this rank is waiting for others.
    pub fn wait<R>(&self, call: impl FnOnce() -> orchestrator_torch_ext::Result<R>) -> Result<R> {
        let (_range, start) = (orchestrator_profiler::range(c"sync"), Instant::now());
        let result = self.blocked(call, Activity::Waiting, "lost touch with another rank");
        self.reporter.status().add_time(status::Cell::SyncNanos, start);
        result
    }

    /// NCCL can take minutes to start, which is no stall.
    fn joining<R>(
        &self,
        is_nccl: bool,
        call: impl FnOnce() -> orchestrator_torch_ext::Result<R>,
    ) -> Result<R> {
        let activity = if is_nccl { Activity::Loading } else { Activity::Waiting };
        self.blocked(call, activity, "can't join the other ranks")
    }

    fn blocked<R>(
        &self,
        call: impl FnOnce() -> orchestrator_torch_ext::Result<R>,
        activity: Activity,
        meaning: &str,
    ) -> Result<R> {
        self.committed.park_if_frozen();
        self.reporter.status().during(activity, call).map_err(|error| {
            let cause = Cause::new(FailureKind::Error, format!("{meaning}: {error}"));
            Stop::from(Cause { is_echo: true, ..cause })
        })
    }
}

/// Swaps `floats` with the last values of a Float or Double tensor.
fn swap_tail(flat: &Tensor, floats: &mut [f32]) -> Result<()> {
    let is_double = flat.kind() == Kind::Double;
    let swap = |bytes: &mut [u8]| {
        if is_double {
            let tail = bytemuck::cast_slice_mut::<u8, f64>(bytes).iter_mut().rev();
            for (value, float) in tail.zip(floats.iter_mut().rev()) {
                (*value, *float) = (f64::from(*float), *value as f32);
            }
        } else {
            let values = bytemuck::cast_slice_mut::<u8, f32>(bytes);
            let start = values.len() - floats.len();
            values[start..].swap_with_slice(floats);
        }
    };
    // SAFETY: swapping uses no tensor, and no collective is at work on this one.
    #[allow(unsafe_code)]
    Ok(unsafe { with_bytes_mut(flat, swap) }?)
}
