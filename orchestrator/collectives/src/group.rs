//! Collectives between the ranks of a run, through PyTorch's c10d.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use tch::Tensor;

use crate::{Result, Store, ffi};

/// They block, and work in place. Every rank must make the same calls in the same order.
pub trait Collectives {
    fn all_reduce_sum(&self, tensor: &Tensor) -> Result<()>;
    fn broadcast(&self, tensor: &Tensor, root: u32) -> Result<()>;
}

pub struct ProcessGroup {
    handle: Arc<Handle>,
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
        Self::made(|group| unsafe { ffi::shim_group_gloo(store.0, group) })
    }

    /// Likewise, after [`cuda::start`](crate::cuda::start). It takes tensors on that GPU alone.
    pub fn nccl(store: &mut Store, gpu: u32) -> Result<Self> {
        // SAFETY: the store is borrowed, by nobody else.
        Self::made(|group| unsafe { ffi::shim_group_nccl(store.0, gpu as c_int, group) })
    }

    fn made(make: impl FnOnce(&mut *mut ffi::Group) -> ffi::Failure) -> Result<Self> {
        let mut group = ptr::null_mut();
        make(&mut group).check()?;
        Ok(Self { handle: Arc::new(Handle(group)), not_sync: PhantomData })
    }

    pub fn aborter(&self) -> Aborter {
        Aborter(self.handle.clone())
    }

    pub(crate) fn as_ptr(&self) -> *const ffi::Group {
        self.handle.0
    }
}

impl Collectives for ProcessGroup {
    fn all_reduce_sum(&self, tensor: &Tensor) -> Result<()> {
        // SAFETY: the group and the tensor are both borrowed.
        unsafe { ffi::shim_all_reduce_sum(self.as_ptr(), tensor.as_ptr()) }.check()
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
