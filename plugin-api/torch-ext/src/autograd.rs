//! A backward pass that returns its gradients instead of accumulating them.

use std::ptr;

use tch::Tensor;

use crate::ffi::{self, Addresses};
use crate::{Error, Result};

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
    if loss.defined() && loss.numel() != 1 {
        let shape = loss.size();
        return Err(Error::new(format!("the loss must be one number, but has shape {shape:?}")));
    }
    gradients_of_sum(&[(loss.shallow_clone(), 1.0)], parameters, keep_graph)
}

/// As [`gradients`], for the sum of all these tensors' values, each tensor's times its factor. That
/// sum is never computed, which spares a small step four operations.
pub fn gradients_of_sum(
    terms: &[(Tensor, f64)],
    parameters: &[Tensor],
    keep_graph: bool,
) -> Result<Vec<Option<Tensor>>> {
    let (values, factors): (Vec<_>, Vec<_>) = terms.iter().map(|term| (&term.0, term.1)).unzip();
    let (values, inputs) = (Addresses::of(&values), Addresses::of(parameters));
    let mut slots = vec![ptr::null_mut(); parameters.len()];
    // SAFETY: there is one factor per tensor, and one slot per parameter.
    let failure = unsafe {
        let out = slots.as_mut_ptr();
        ffi::shim_gradients(values.refs(), factors.as_ptr(), inputs.refs(), keep_graph, out)
    };
    let owned = slots.into_iter().map(|slot| {
        // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
        (!slot.is_null()).then(|| unsafe { Tensor::from_ptr(slot) })
    });
    // Collected first, so that a failure frees those that were made before it.
    let gradients = owned.collect();
    failure.check().map(|()| gradients)
}
