//! GPUs, by CUDA's numbers for them.

use std::ffi::c_int;
use std::ptr;

use tch::Tensor;

use crate::{Result, ffi};

/// Loads libtorch's CUDA half, which the linker drops from Rust programs, and makes `gpu` this
/// thread's device. It must come before anything asks about CUDA, since libtorch keeps the answer.
pub fn start(gpu: u32, deterministic: bool) -> Result<()> {
    ffi::shim_cuda_start(gpu as c_int, deterministic).check()
}

/// Runs a kernel there, which shows whether this libtorch and driver can use it.
pub fn try_out(gpu: u32) -> Result<()> {
    ffi::shim_cuda_try(gpu as c_int).check()
}

/// Waits for the work on its default stream, and allocates nothing. Fails once the context is lost.
pub fn wait(gpu: u32) -> Result<()> {
    ffi::shim_cuda_wait(gpu as c_int).check()
}

/// Pins a CPU tensor and copies it on a stream of its own, beside the work that the GPU already
/// has. Work that is queued later waits for the copy; the host waits for nothing.
pub fn upload(tensor: &Tensor, gpu: u32) -> Result<Tensor> {
    let mut copy = ptr::null_mut();
    // SAFETY: the tensor is borrowed.
    unsafe { ffi::shim_cuda_upload(tensor.as_ptr(), gpu as c_int, &mut copy) }.check()?;
    // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
    Ok(unsafe { Tensor::from_ptr(copy) })
}
