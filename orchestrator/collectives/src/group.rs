//! Collectives between the ranks of a run, through PyTorch's c10d.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use orchestrator_torch_ext::to_bytes;
use tch::{Device, Kind, Tensor};

use crate::{Error, Order, Result, Store, ffi};

/// They block, and work in place. Every rank must make the same calls in the same order.
pub trait Collectives {
    /// `terms` is a matrix whose rows are contiguous, and its first row gets the sum. Without an
    /// `order` it has only that one, and the backend picks. With one, the ranks' number must go
    /// into the rows' length.
    fn sum(&self, terms: &Tensor, order: Option<&Order>) -> Result<()>;

    /// Gives all ranks' bytes in a row, to rank 0 or to all. `lengths` has each rank's.
    fn gather(&self, own: &[u8], lengths: &[usize], to_all: bool) -> Result<Vec<u8>>;
    fn broadcast(&self, tensor: &Tensor, root: u32) -> Result<()>;
}

pub struct ProcessGroup {
    handle: Arc<Handle>,
    rank: usize,
    world_size: usize,
    /// A backend numbers its collectives without a lock.
    not_sync: PhantomData<Cell<()>>,
}

/// Ends a group's collectives from another thread.
pub struct Aborter(Arc<Handle>);

struct Handle(*mut ffi::Group);

// SAFETY: a backend runs its collectives on threads of its own, whichever thread asks for them.
unsafe impl Send for Handle {}
// SAFETY: only one `ProcessGroup` starts collectives, and c10d lets any thread abort meanwhile.
unsafe impl Sync for Handle {}

impl ProcessGroup {
    /// Returns once every rank has joined.
    pub fn gloo(store: &mut Store) -> Result<Self> {
        // SAFETY: the store is borrowed, by nobody else.
        Self::made(store, |group| unsafe { ffi::shim_group_gloo(store.raw, group) })
    }

    /// Likewise, after [`cuda::start`](crate::cuda::start). It takes tensors on that GPU alone.
    pub fn nccl(store: &mut Store, gpu: u32) -> Result<Self> {
        // SAFETY: the store is borrowed, by nobody else.
        Self::made(store, |group| unsafe { ffi::shim_group_nccl(store.raw, gpu as c_int, group) })
    }

    fn made(
        store: &Store,
        make: impl FnOnce(&mut *mut ffi::Group) -> ffi::Failure,
    ) -> Result<Self> {
        let mut group = ptr::null_mut();
        make(&mut group).check()?;
        let (rank, world_size) = (store.rank as usize, store.world_size as usize);
        Ok(Self { handle: Arc::new(Handle(group)), rank, world_size, not_sync: PhantomData })
    }

    pub fn aborter(&self) -> Aborter {
        Aborter(self.handle.clone())
    }

    pub(crate) fn as_ptr(&self) -> *const ffi::Group {
        self.handle.0
    }
}

impl Collectives for ProcessGroup {
    fn sum(&self, terms: &Tensor, order: Option<&Order>) -> Result<()> {
        let additions = order.map(Order::additions).unwrap_or_default();
        // SAFETY: the group, the tensor and the additions are all borrowed.
        unsafe { ffi::shim_sum(self.as_ptr(), terms.as_ptr(), ffi::Additions::of(&additions)) }
            .check()
    }

    fn gather(&self, own: &[u8], lengths: &[usize], to_all: bool) -> Result<Vec<u8>> {
        if lengths.len() != self.world_size {
            return Err(Error::new("expected a length for each rank"));
        }
        let to = |rank: usize, length: usize| if to_all || rank == 0 { length as i64 } else { 0 };
        let sent_to = Vec::from_iter((0..lengths.len()).map(|rank| to(rank, own.len())));
        let from = Vec::from_iter(lengths.iter().map(|length| to(self.rank, *length)));
        let sent = Tensor::f_from_slice(&own.repeat(if to_all { lengths.len() } else { 1 }))?;
        let received = sent.f_new_empty([from.iter().sum::<i64>()], (Kind::Uint8, Device::Cpu))?;
        // SAFETY: all is borrowed, and both lists have a number for each rank.
        let failure = unsafe {
            let (group, sent_to) = (self.as_ptr(), sent_to.as_ptr());
            ffi::shim_exchange(group, received.as_ptr(), from.as_ptr(), sent.as_ptr(), sent_to)
        };
        failure.check().and_then(|()| to_bytes(&received))
    }

    fn broadcast(&self, tensor: &Tensor, root: u32) -> Result<()> {
        // SAFETY: the group and the tensor are both borrowed.
        unsafe { ffi::shim_broadcast(self.as_ptr(), tensor.as_ptr(), root) }.check()
    }
}

impl Aborter {
    /// Frees the GPU of a collective that waits for a dead peer. What it was summing is then
    /// garbage. Gloo's can't be aborted.
    pub fn abort(&self) -> Result<()> {
        // SAFETY: the handle keeps the group alive.
        unsafe { ffi::shim_group_abort(self.0.0) }.check()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it came from the shim, and this is its only owner.
        unsafe { ffi::shim_group_free(self.0) }
    }
}
