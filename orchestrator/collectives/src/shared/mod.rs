//! Collectives between the processes of one machine, through memory that they share.
//!
//! In each round every rank fills its own slot, all wait at the barrier, and each reads the slots that it needs.
//! Rounds take turns between two sets of slots, so one barrier a round is enough. Sums are taken in
//! the order of the ranks, and so are the same bits on all of them, every time.

mod barrier;

use std::cell::Cell;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::{Add, Range};

use barrier::Barrier;
use memmap2::{MmapOptions, MmapRaw};
use orchestrator_torch_ext::with_bytes_mut;
use tch::{Kind, Tensor};

use crate::{Collectives, Error, Result};

/// Small enough to stay in a core's cache; a longer tensor takes several rounds.
const SLOT_BYTES: usize = 1 << 19;
/// Above this, more than two ranks gain by each summing a part, though it takes a second round.
const WORTH_SPLITTING_BYTES: usize = 1 << 15;

/// All ranks must be in the same one, or unlike things would be summed.
#[derive(Clone, Copy, Hash)]
enum Operation {
    Join,
    Sum { bytes: usize, each: usize },
    Broadcast { bytes: usize, root: usize },
}

impl Operation {
    fn tag(self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self)
    }
}

pub struct SharedGroup {
    barrier: Barrier,
    slots: MmapRaw,
    rank: usize,
    world_size: usize,
    /// Which set of slots the next round fills.
    set: Cell<usize>,
}

impl SharedGroup {
    /// Every rank gives the same memory file, which starts empty. Returns once all have joined.
    pub fn join(file: &File, rank: u32, world_size: u32) -> Result<Self> {
        let (rank, world_size) = (rank as usize, world_size as usize);
        if rank >= world_size {
            return Err(Error::new(format!("there is no rank {rank} in a group of {world_size}")));
        }
        let open = || {
            let start = Barrier::bytes(world_size).next_multiple_of(SLOT_BYTES);
            file.set_len((start + 2 * world_size * SLOT_BYTES) as u64)?;
            let slots = MmapOptions::new().offset(start as u64).map_raw(file)?;
            std::io::Result::Ok((Barrier::new(file, rank, world_size)?, slots))
        };
        let (barrier, slots) =
            open().map_err(|error| Error::new(format!("can't share memory: {error}")))?;
        barrier.wait(Operation::Join.tag())?;
        Ok(Self { barrier, slots, rank, world_size, set: Cell::new(0) })
    }

    /// Publishes `own` at that offset of this rank's slot. Gives each rank's slot, which may be read
    /// until the next round.
    fn round<'a, T: bytemuck::Pod>(
        &'a self,
        operation: Operation,
        own: &[T],
        offset: usize,
    ) -> Result<impl Fn(usize) -> &'a [T] + use<'a, T>> {
        let (set, length) = (self.set.replace(1 - self.set.get()), SLOT_BYTES / size_of::<T>());
        let slot = move |rank: usize| {
            assert!(rank < self.world_size);
            self.slots
                .as_mut_ptr()
                .wrapping_add((set * self.world_size + rank) * SLOT_BYTES)
                .cast::<T>()
        };
        // SAFETY: the slot is in the map and aligned. It was last read two rounds ago, and every
        // rank has passed the barrier since.
        let mine = unsafe { std::slice::from_raw_parts_mut(slot(self.rank), length) };
        mine[offset..][..own.len()].copy_from_slice(own);
        self.barrier.wait(operation.tag())?;
        // SAFETY: any bits are a `T`, and nobody writes to this set until after the next barrier.
        Ok(move |rank| unsafe { std::slice::from_raw_parts(slot(rank).cast_const(), length) })
    }

    fn sum<T: bytemuck::Pod + Add<Output = T>>(&self, bytes: &mut [u8]) -> Result<()> {
        let ranks = self.world_size;
        let operation = Operation::Sum { bytes: bytes.len(), each: size_of::<T>() };
        for chunk in
            bytemuck::cast_slice_mut::<u8, T>(bytes).chunks_mut(SLOT_BYTES / size_of::<T>())
        {
            let length = chunk.len();
            let is_split = ranks > 2 && size_of_val(chunk) > WORTH_SPLITTING_BYTES;
            let part = |rank: usize| length * rank / ranks..length * (rank + 1) / ranks;
            let own = if is_split { part(self.rank) } else { 0..length };
            self.add_up(self.round(operation, chunk, 0)?, own.clone(), chunk);
            if is_split {
                let slot = self.round(operation, &chunk[own.clone()], own.start)?;
                for rank in (0..ranks).filter(|rank| *rank != self.rank) {
                    chunk[part(rank)].copy_from_slice(&slot(rank)[part(rank)]);
                }
            }
        }
        Ok(())
    }

    /// `totals` starts with this rank's own values. The first two terms commute, so ranks 0 and 1
    /// can keep theirs in place.
    fn add_up<'a, T: Copy + Add<Output = T> + 'a>(
        &self,
        slot: impl Fn(usize) -> &'a [T],
        part: Range<usize>,
        totals: &mut [T],
    ) {
        let totals = &mut totals[part.clone()];
        let first = if self.rank == 1 { 1 } else { 0 };
        if first != self.rank {
            totals.copy_from_slice(&slot(first)[part.clone()]);
        }
        for rank in (0..self.world_size).filter(|rank| *rank != first) {
            let terms = &slot(rank)[part.clone()];
            totals.iter_mut().zip(terms).for_each(|(total, term)| *total = *total + *term);
        }
    }
}

impl Collectives for SharedGroup {
    fn all_reduce_sum(&self, tensor: &Tensor) -> Result<()> {
        let sum = match tensor.f_kind()? {
            Kind::Float => Self::sum::<f32>,
            Kind::Double => Self::sum::<f64>,
            other => {
                return Err(Error::new(format!("only Float and Double are summed, not {other:?}")));
            }
        };
        // SAFETY: summing uses no tensor.
        unsafe { with_bytes_mut(tensor, |bytes| sum(self, bytes)) }?
    }

    fn broadcast(&self, tensor: &Tensor, root: u32) -> Result<()> {
        let root = root as usize;
        if root >= self.world_size {
            return Err(Error::new(format!("the root, {root}, is not one of the ranks")));
        }
        let receive = |bytes: &mut [u8]| {
            let operation = Operation::Broadcast { bytes: bytes.len(), root };
            bytes.chunks_mut(SLOT_BYTES).try_for_each(|chunk| {
                let slot = self.round(operation, if self.rank == root { chunk } else { &[] }, 0)?;
                chunk.copy_from_slice(&slot(root)[..chunk.len()]);
                Ok(())
            })
        };
        // SAFETY: receiving uses no tensor.
        unsafe { with_bytes_mut(tensor, receive) }?
    }
}
