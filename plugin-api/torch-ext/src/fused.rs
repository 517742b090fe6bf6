//! Whole optimizer updates, each in one pass over memory.
//!
//! The parameters of one call share a type and a device. Gradients and state need only their
//! parameter's shape: one that is laid out differently goes through a copy.

use tch::Tensor;

use crate::Result;
use crate::ffi::{self, Addresses};
pub use crate::ffi::{AdamStep, SgdStep};

/// `buffers` are not read when the momentum is 0.
pub fn sgd(
    parameters: &[&Tensor],
    gradients: &[&Tensor],
    buffers: &[&Tensor],
    step: &SgdStep,
) -> Result<()> {
    let [p, g, b] = [parameters, gradients, buffers].map(Addresses::of);
    ffi::shim_fused_sgd(p.refs(), g.refs(), b.refs(), step).check()
}

/// `maxima` is empty, or AMSGrad's running maxima of `squares`. `counter` is room for the step's
/// number, so that nothing is allocated: one float, on the parameters' device.
pub fn adam(
    parameters: &[&Tensor],
    gradients: &[&Tensor],
    means: &[&Tensor],
    squares: &[&Tensor],
    maxima: &[&Tensor],
    counter: &Tensor,
    step: &AdamStep,
) -> Result<()> {
    let counter = [counter];
    let [p, g, m, v, top, n] =
        [parameters, gradients, means, squares, maxima, &counter].map(Addresses::of);
    ffi::shim_fused_adam(p.refs(), g.refs(), m.refs(), v.refs(), top.refs(), n.refs(), step).check()
}
