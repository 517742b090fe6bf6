//! Gradients summed over the ranks bucket by bucket, while backward is still making the later ones.

use std::ptr;

use tch::Tensor;

use crate::ffi::{self, Addresses};
use crate::{Order, ProcessGroup, Result};

/// A round is an optional [`overlap`](Self::overlap), then [`start_rest`](Self::start_rest) and
/// [`wait`](Self::wait). Ranks may differ in the first.
pub struct Buckets(*mut ffi::Buckets);

impl Buckets {
    /// Each bucket is a matrix, as for [`sum`](crate::Collectives::sum); the caller fills all but its
    /// first row. There each term has a place: a view of the bucket whose number comes with it.
    /// The first places are for the gradients of `heard`, and only those can overlap.
    pub fn new(
        group: &ProcessGroup,
        buckets: &[Tensor],
        places: &[(&Tensor, usize)],
        heard: &[Tensor],
        order: Option<&Order>,
    ) -> Result<Self> {
        let (places, bucket_of): (Vec<&Tensor>, Vec<usize>) = places.iter().copied().unzip();
        let (buckets, places, heard) =
            (Addresses::of(buckets), Addresses::of(&places), Addresses::of(heard));
        let (additions, mut made) =
            (order.map(Order::additions).unwrap_or_default(), ptr::null_mut());
        // SAFETY: all is borrowed for the call, which keeps references of its own, and there is one
        // number per place.
        let failure = unsafe {
            let numbers = bucket_of.as_ptr();
            ffi::shim_buckets_new(
                group.as_ptr(),
                buckets.refs(),
                places.refs(),
                numbers,
                heard.refs(),
                ffi::Additions::of(&additions),
                &mut made,
            )
        };
        failure.check().map(|()| Self(made))
    }

    /// Places each gradient that `backward` makes, added to its `earlier` one, and starts the
    /// buckets as they fill. Also tells how many it started.
    pub fn overlap<R>(
        &self,
        earlier: &[Option<Tensor>],
        backward: impl FnOnce() -> R,
    ) -> Result<(R, usize)> {
        let earlier = Addresses::with_gaps(earlier.iter().map(Option::as_ref));
        // SAFETY: both are borrowed, and the shim expects gaps.
        unsafe { ffi::shim_buckets_listen(self.0, earlier.refs()) }.check()?;
        let result = backward();
        // SAFETY: it is borrowed.
        Ok((result, unsafe { ffi::shim_buckets_stop_listening(self.0) }))
    }

    /// Fills the places that are still empty, with -0 where there is no gradient.
    pub fn start_rest<'a>(
        &self,
        gradients: impl IntoIterator<Item = Option<&'a Tensor>>,
    ) -> Result<()> {
        let gradients = Addresses::with_gaps(gradients);
        // SAFETY: both are borrowed, and the shim expects gaps.
        unsafe { ffi::shim_buckets_start_rest(self.0, gradients.refs()) }.check()
    }

    /// The `p`-norms of the sums for `heard`, to be read after [`wait`](Self::wait). Only over
    /// NCCL can they be had without a wait of their own.
    pub fn start_norms(&self, p: f64) -> Result<Option<Tensor>> {
        let mut norms = ptr::null_mut();
        // SAFETY: it is borrowed.
        unsafe { ffi::shim_buckets_start_norms(self.0, p, &mut norms) }.check()?;
        // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
        Ok((!norms.is_null()).then(|| unsafe { Tensor::from_ptr(norms) }))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: it is borrowed.
        unsafe { ffi::shim_buckets_wait(self.0) }.check()
    }
}

impl Drop for Buckets {
    fn drop(&mut self) {
        // SAFETY: it came from the shim, and this is its only owner.
        unsafe { ffi::shim_buckets_free(self.0) }
    }
}
