//! A backward pass that returns its gradients instead of accumulating them.

use std::ptr;

use tch::Tensor;

use crate::Result;
use crate::ffi::{self, Addresses};

/// The gradient of `loss` for each of `parameters`, or `None` where the loss doesn't depend on it.
///
/// Each is dense, has its parameter's strides and type, and shares memory with nothing, so it can
/// be changed in place. No `.grad` is touched. `keep_graph` allows another pass over the same
/// graph.
pub fn gradients(
    loss: &Tensor,
    parameters: &[Tensor],
    keep_graph: bool,
) -> Result<Vec<Option<Tensor>>> {
    let inputs = Addresses::of(parameters);
    let mut slots = vec![ptr::null_mut(); parameters.len()];
    // SAFETY: `loss` is borrowed, and there is one slot per parameter.
    let failure = unsafe {
        ffi::shim_gradients(loss.as_ptr(), inputs.refs(), keep_graph, slots.as_mut_ptr())
    };
    let owned = slots.into_iter().map(|slot| {
        // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
        (!slot.is_null()).then(|| unsafe { Tensor::from_ptr(slot) })
    });
    // Collected first, so that a failure frees those that were made before it.
    let gradients = owned.collect();
    failure.check().map(|()| gradients)
}
