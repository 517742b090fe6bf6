//! One operation on many tensors: in place, outside autograd, and on a GPU in few kernel launches.
//!
//! Lists may be empty, and may mix types and devices. Tensors at the same place in two lists must
//! have the same shape; the operand is converted to the type and device of the tensor it changes.

use std::borrow::Borrow;

use tch::Tensor;

use crate::Result;
use crate::ffi::{self, Addresses, Op};

const NONE: &[Tensor] = &[];

fn apply(
    op: Op,
    to: &[impl Borrow<Tensor>],
    a: &[impl Borrow<Tensor>],
    b: &[impl Borrow<Tensor>],
    value: f64,
) -> Result<()> {
    let (to, a, b) = (Addresses::of(to), Addresses::of(a), Addresses::of(b));
    ffi::shim_foreach(op, to.refs(), a.refs(), b.refs(), value).check()
}

pub fn copy(to: &[impl Borrow<Tensor>], from: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::Copy, to, from, NONE, 0.0)
}

/// `to += alpha * from`
pub fn add(to: &[impl Borrow<Tensor>], from: &[impl Borrow<Tensor>], alpha: f64) -> Result<()> {
    apply(Op::Add, to, from, NONE, alpha)
}

/// `to += weight * (from - to)`, rounded where `to` holds integers.
pub fn lerp(to: &[impl Borrow<Tensor>], from: &[impl Borrow<Tensor>], weight: f64) -> Result<()> {
    apply(Op::Lerp, to, from, NONE, weight)
}

pub fn mul_each(to: &[impl Borrow<Tensor>], by: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::MulEach, to, by, NONE, 0.0)
}

pub fn div_each(to: &[impl Borrow<Tensor>], by: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::DivEach, to, by, NONE, 0.0)
}

pub fn maximum(to: &[impl Borrow<Tensor>], other: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::Maximum, to, other, NONE, 0.0)
}

/// `to += factor * a * b`
pub fn addcmul(
    to: &[impl Borrow<Tensor>],
    a: &[impl Borrow<Tensor>],
    b: &[impl Borrow<Tensor>],
    factor: f64,
) -> Result<()> {
    apply(Op::AddProduct, to, a, b, factor)
}

/// `to += factor * a / b`
pub fn addcdiv(
    to: &[impl Borrow<Tensor>],
    a: &[impl Borrow<Tensor>],
    b: &[impl Borrow<Tensor>],
    factor: f64,
) -> Result<()> {
    apply(Op::AddQuotient, to, a, b, factor)
}

pub fn fill(tensors: &[impl Borrow<Tensor>], value: f64) -> Result<()> {
    apply(Op::Fill, tensors, NONE, NONE, value)
}

pub fn add_number(tensors: &[impl Borrow<Tensor>], value: f64) -> Result<()> {
    apply(Op::AddNumber, tensors, NONE, NONE, value)
}

pub fn mul(tensors: &[impl Borrow<Tensor>], factor: f64) -> Result<()> {
    apply(Op::Mul, tensors, NONE, NONE, factor)
}

/// NaN stays NaN.
pub fn clamp(tensors: &[impl Borrow<Tensor>], min: f64, max: f64) -> Result<()> {
    apply(Op::ClampMin, tensors, NONE, NONE, min)?;
    apply(Op::ClampMax, tensors, NONE, NONE, max)
}

pub fn sqrt(tensors: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::Sqrt, tensors, NONE, NONE, 0.0)
}

pub fn abs(tensors: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::Abs, tensors, NONE, NONE, 0.0)
}

pub fn sign(tensors: &[impl Borrow<Tensor>]) -> Result<()> {
    apply(Op::Sign, tensors, NONE, NONE, 0.0)
}

/// The values of tensors that hold one number each.
pub fn numbers(tensors: &[impl Borrow<Tensor>]) -> Result<Vec<f64>> {
    let mut numbers = vec![0.0; tensors.len()];
    // SAFETY: there is one slot per tensor.
    unsafe { ffi::shim_numbers(Addresses::of(tensors).refs(), numbers.as_mut_ptr()) }.check()?;
    Ok(numbers)
}

/// Each tensor's sum, taken in double precision.
pub fn totals(tensors: &[impl Borrow<Tensor>]) -> Result<Vec<f64>> {
    let mut totals = vec![0.0; tensors.len()];
    // SAFETY: there is one slot per tensor.
    unsafe { ffi::shim_totals(Addresses::of(tensors).refs(), totals.as_mut_ptr()) }.check()?;
    Ok(totals)
}

/// Each tensor's `p`-norm, in single precision at least; `p` may be infinite. An empty tensor's is
/// 0.
pub fn norms(tensors: &[impl Borrow<Tensor>], p: f64) -> Result<Vec<f64>> {
    let mut norms = vec![0.0; tensors.len()];
    // SAFETY: there is one slot per tensor.
    unsafe { ffi::shim_norms(Addresses::of(tensors).refs(), p, norms.as_mut_ptr()) }.check()?;
    Ok(norms)
}

/// As [`norms`], but the host may read them only after [`cuda::wait`](crate::cuda::wait), and a
/// large one may be infinite. `None` unless one launch on one GPU can take them all.
pub fn start_norms(tensors: &[impl Borrow<Tensor>], p: f64) -> Result<Option<Tensor>> {
    let mut norms = std::ptr::null_mut();
    ffi::shim_start_norms(Addresses::of(tensors).refs(), p, &mut norms).check()?;
    // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
    Ok((!norms.is_null()).then(|| unsafe { Tensor::from_ptr(norms) }))
}

/// Whether no element is NaN or infinite. Reads each tensor once, and changes nothing.
pub fn all_finite(tensors: &[impl Borrow<Tensor>]) -> Result<bool> {
    let mut finite = false;
    ffi::shim_all_finite(Addresses::of(tensors).refs(), &mut finite).check()?;
    Ok(finite)
}
