//! GPUs, by CUDA's numbers for them.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use tch::Tensor;

pub use crate::ffi::{CudaMemory as Memory, CudaOptions as Options};
use crate::{Error, Result, ffi};

/// Loads libtorch's CUDA half, which the linker drops from Rust programs, and makes `gpu` this
/// thread's device. It must come before anything asks about CUDA, since libtorch keeps the answer.
pub fn start(gpu: u32, options: Options) -> Result<()> {
    ffi::shim_cuda_start(gpu as c_int, options).check()
}

/// Runs a kernel there, which shows whether this libtorch and driver can use it.
pub fn try_out(gpu: u32) -> Result<()> {
    ffi::shim_cuda_try(gpu as c_int).check()
}

/// Waits for the work on this thread's stream, and allocates nothing. Fails once the context is
/// lost.
pub fn wait(gpu: u32) -> Result<()> {
    ffi::shim_cuda_wait(gpu as c_int).check()
}

/// Pins a CPU tensor and copies it on a stream of its own, beside all other work. Nothing may use
/// the copy before [`follow_uploads`].
pub fn upload(tensor: &Tensor, gpu: u32) -> Result<Tensor> {
    let mut copy = ptr::null_mut();
    // SAFETY: the tensor is borrowed.
    unsafe { ffi::shim_cuda_upload(tensor.as_ptr(), gpu as c_int, &mut copy) }.check()?;
    // SAFETY: the shim made it with `new`, as tch does, and keeps no pointer to it.
    Ok(unsafe { Tensor::from_ptr(copy) })
}

/// Work that this thread queues from now on waits for its uploads. The host waits for nothing.
pub fn follow_uploads(gpu: u32) -> Result<()> {
    ffi::shim_cuda_follow_uploads(gpu as c_int).check()
}

/// What libtorch's allocator has counted, which costs no call to the driver.
pub fn memory(gpu: u32) -> Result<Memory> {
    let mut memory = Memory::default();
    ffi::shim_cuda_memory(gpu as c_int, &mut memory).check().map(|()| memory)
}

/// What no process has taken.
pub fn free_bytes(gpu: u32) -> Result<u64> {
    let mut bytes = 0;
    ffi::shim_cuda_free_bytes(gpu as c_int, &mut bytes).check().map(|()| bytes)
}

/// Once a context is lost, libtorch's destructors throw, and C++ then aborts the process. `report`
/// gets the GPU's error first. Only the first call counts.
pub fn on_abort_from_lost_context(gpus: Vec<u32>, report: impl Fn(Error) + Send + Sync + 'static) {
    static HANDLER: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
    extern "C" fn handle() {
        HANDLER.get().into_iter().for_each(|handler| handler());
    }
    let ask = move || gpus.iter().find_map(|gpu| wait(*gpu).err()).into_iter().for_each(&report);
    HANDLER.get_or_init(|| Box::new(ask));
    ffi::shim_before_terminate(handle);
}
