//! Collectives between the processes of one machine, through memory that they share.
//!
//! In each round every rank fills its own slot, all wait at the barrier, and each reads the slots that it needs.
//! Rounds take turns between two sets of slots, so one barrier a round is enough. Sums follow one
//! [`Order`], and so are the same bits on all of them, every time.

mod barrier;

use std::cell::Cell;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Add;

use barrier::Barrier;
use memmap2::{MmapOptions, MmapRaw};
use orchestrator_torch_ext::with_bytes_mut;
use tch::{Kind, Tensor};

use crate::{Collectives, Error, Order, Result};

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
    Gather { most: usize },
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
    usual: Order,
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
        let usual = Order::of_ranks(world_size as u32);
        Ok(Self { barrier, slots, rank, world_size, usual, set: Cell::new(0) })
    }

    /// Has `publish` fill this rank's slot. Gives each rank's slot, which may be read
    /// until the next round.
    fn round<'a, T: bytemuck::Pod, P: FnOnce(&mut [T])>(
        &'a self,
        operation: Operation,
        publish: P,
    ) -> Result<Slots<'a, T>> {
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
        publish(mine);
        self.barrier.wait(operation.tag())?;
        // SAFETY: any bits are a `T`, and nobody writes to this set until after the next barrier.
        let all = unsafe { std::slice::from_raw_parts(slot(0), self.world_size * length) };
        Ok(Slots(all))
    }

    /// `bytes` has the order's rows, one after the other.
    fn sum_rows<T: Number>(&self, bytes: &mut [u8], order: &Order) -> Result<()> {
        let (ranks, rows) = (self.world_size, order.rows());
        let operation = Operation::Sum { bytes: bytes.len(), each: size_of::<T>() };
        let terms = bytemuck::cast_slice_mut::<u8, T>(bytes);
        let (row_length, most) = (terms.len() / rows, SLOT_BYTES / size_of::<T>() / rows);
        for start in (0..row_length).step_by(most) {
            let length = most.min(row_length - start);
            let slots = self.round(operation, |slot| {
                for (place, row) in slot.chunks_mut(most).zip(terms.chunks(row_length)) {
                    place[..length].copy_from_slice(&row[start..][..length]);
                }
            })?;
            let totals = &mut terms[start..][..length];
            let is_split = ranks > 2 && size_of_val(totals) > WORTH_SPLITTING_BYTES;
            let part = |rank: usize| length * rank / ranks..length * (rank + 1) / ranks;
            let own = if is_split { part(self.rank) } else { 0..length };
            let term = |rank: usize, row: usize| &slots.of(rank)[row * most..][own.clone()];
            add_up(order, &term, &mut totals[own.clone()]);
            if is_split {
                let publish =
                    |slot: &mut [T]| slot[own.clone()].copy_from_slice(&totals[own.clone()]);
                let slots = self.round(operation, publish)?;
                for rank in (0..ranks).filter(|rank| *rank != self.rank) {
                    totals[part(rank)].copy_from_slice(&slots.of(rank)[part(rank)]);
                }
            }
        }
        Ok(())
    }
}

trait Number: bytemuck::Pod + Add<Output = Self> {}
impl Number for f32 {}
impl Number for f64 {}

/// Every rank's, in a row.
struct Slots<'a, T>(&'a [T]);

impl<'a, T> Slots<'a, T> {
    fn of(&self, rank: usize) -> &'a [T] {
        let length = SLOT_BYTES / size_of::<T>();
        &self.0[rank * length..][..length]
    }
}

fn add_up<'a, T: Number>(order: &Order, term: &impl Fn(usize, usize) -> &'a [T], totals: &mut [T]) {
    let add = |totals: &mut [T], more: &[T]| {
        totals.iter_mut().zip(more).for_each(|(total, more)| *total = *total + *more);
    };
    match order {
        Order::Term { rank, row } => totals.copy_from_slice(term(*rank, *row)),
        Order::Sum(parts) => match &**parts {
            [Order::Term { rank, row }, Order::Term { rank: other, row: its_row }] => {
                let pairs = term(*rank, *row).iter().zip(term(*other, *its_row));
                totals.iter_mut().zip(pairs).for_each(|(total, (a, b))| *total = *a + *b);
            }
            [sum, Order::Term { rank, row }] | [Order::Term { rank, row }, sum] => {
                add_up(sum, term, totals);
                add(totals, term(*rank, *row));
            }
            [first, second] => {
                let mut more = vec![T::zeroed(); totals.len()];
                add_up(first, term, totals);
                add_up(second, term, &mut more);
                add(totals, &more);
            }
        },
    }
}

impl Collectives for SharedGroup {
    fn gather(&self, own: &[u8], lengths: &[usize], to_all: bool) -> Result<Vec<u8>> {
        let most = lengths.iter().copied().max().unwrap_or(0);
        let wanted = if to_all || self.rank == 0 { lengths } else { &[] };
        let mut all = Vec::from_iter(wanted.iter().map(|length| Vec::with_capacity(*length)));
        for start in (0..most).step_by(SLOT_BYTES) {
            let piece = |length: usize| length.saturating_sub(start).min(SLOT_BYTES);
            let own = &own[start.min(own.len())..][..piece(own.len())];
            let publish = |slot: &mut [u8]| slot[..own.len()].copy_from_slice(own);
            let slots = self.round(Operation::Gather { most }, publish)?;
            for (rank, bytes) in all.iter_mut().enumerate() {
                bytes.extend_from_slice(&slots.of(rank)[..piece(lengths[rank])]);
            }
        }
        Ok(all.concat())
    }

    fn sum(&self, terms: &Tensor, order: Option<&Order>) -> Result<()> {
        let sum = match terms.f_kind()? {
            Kind::Float => Self::sum_rows::<f32>,
            Kind::Double => Self::sum_rows::<f64>,
            other => {
                return Err(Error::new(format!("only Float and Double are summed, not {other:?}")));
            }
        };
        // SAFETY: summing uses no tensor.
        unsafe { with_bytes_mut(terms, |bytes| sum(self, bytes, order.unwrap_or(&self.usual))) }?
    }

    fn broadcast(&self, tensor: &Tensor, root: u32) -> Result<()> {
        let root = root as usize;
        if root >= self.world_size {
            return Err(Error::new(format!("the root, {root}, is not one of the ranks")));
        }
        let receive = |bytes: &mut [u8]| {
            let operation = Operation::Broadcast { bytes: bytes.len(), root };
            bytes.chunks_mut(SLOT_BYTES).try_for_each(|chunk| {
                let own = if self.rank == root { &*chunk } else { &[] };
                let slots = self.round(operation, |slot| slot[..own.len()].copy_from_slice(own))?;
                chunk.copy_from_slice(&slots.of(root)[..chunk.len()]);
                Ok(())
            })
        };
        // SAFETY: receiving uses no tensor.
        unsafe { with_bytes_mut(tensor, receive) }?
    }
}
