//! Whole optimizer updates, each in one pass over memory.
//!
//! The parameters of one call share a type and a device. Gradients and state need only their
//! parameter's shape: one that is laid out differently goes through a copy.

use tch::Tensor;

use crate::Result;
use crate::ffi::{self, Addresses};

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SgdStep {
    pub lr: f64,
    pub momentum: f64,
    pub dampening: f64,
    pub weight_decay: f64,
    pub nesterov: bool,
    pub maximize: bool,
    /// The buffers start as the gradients, undamped.
    pub first: bool,
}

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

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AdamStep {
    pub lr: f64,
    pub beta1: f64,
    pub beta2: f64,
    pub eps: f64,
    pub weight_decay: f64,
    /// The number of this update, from 1.
    pub step: f64,
    /// AdamW's weight decay.
    pub decoupled: bool,
    pub maximize: bool,
}

/// `maxima` is empty, or AMSGrad's running maxima of `squares`.
pub fn adam(
    parameters: &[&Tensor],
    gradients: &[&Tensor],
    means: &[&Tensor],
    squares: &[&Tensor],
    maxima: &[&Tensor],
    step: &AdamStep,
) -> Result<()> {
    let [p, g, m, v, top] = [parameters, gradients, means, squares, maxima].map(Addresses::of);
    ffi::shim_fused_adam(p.refs(), g.refs(), m.refs(), v.refs(), top.refs(), step).check()
}
