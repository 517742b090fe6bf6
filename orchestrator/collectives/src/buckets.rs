//! Gradients summed over the ranks bucket by bucket, while backward is still making the later ones.

use std::ptr;

use tch::Tensor;

use crate::ffi::{self, Addresses};
use crate::{ProcessGroup, Result};

/// A round is an optional [`overlap`](Self::overlap), then [`start_rest`](Self::start_rest) and
/// [`wait`](Self::wait). Ranks may differ in the first.
pub struct Buckets(*mut ffi::Buckets);

impl Buckets {
    /// Each gradient has a place: a view of the bucket whose number comes with it. Only the
    /// gradients of `heard`, which has a parameter for each place or is empty, can overlap.
    pub fn new(
        group: &ProcessGroup,
        buckets: &[Tensor],
        places: &[(&Tensor, usize)],
        heard: &[Tensor],
    ) -> Result<Self> {
        let (places, bucket_of): (Vec<&Tensor>, Vec<usize>) = places.iter().copied().unzip();
        let (buckets, places, heard) =
            (Addresses::of(buckets), Addresses::of(&places), Addresses::of(heard));
        let mut made = ptr::null_mut();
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

    /// Fills the places that are still empty, with zeros where there is no gradient.
    pub fn start_rest<'a>(
        &self,
        gradients: impl IntoIterator<Item = Option<&'a Tensor>>,
    ) -> Result<()> {
        let gradients = Addresses::with_gaps(gradients);
        // SAFETY: both are borrowed, and the shim expects gaps.
        unsafe { ffi::shim_buckets_start_rest(self.0, gradients.refs()) }.check()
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
