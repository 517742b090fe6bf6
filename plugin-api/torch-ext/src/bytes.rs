//! A tensor's memory as a slice.

use std::slice;

use tch::{Device, Tensor};

use crate::Result;

/// Lends `read` the tensor's elements in row-major order, with no copy if it is already contiguous
/// and on the CPU.
///
/// # Safety
/// Until `read` returns, no handle to the same storage may change, resize or replace it.
///
/// ```compile_fail,E0133
/// let _ = orchestrator_torch_ext::with_bytes(&tch::Tensor::new(), <[u8]>::len);
/// ```
pub unsafe fn with_bytes<R>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
    let host = tensor.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?;
    let length = host.numel() * host.f_kind()?.elt_size_in_bytes();
    if length == 0 {
        return Ok(read(&[]));
    }
    // SAFETY: `host` is contiguous, on the CPU and not empty, and outlives the slice.
    Ok(read(unsafe { slice::from_raw_parts(host.data_ptr().cast(), length) }))
}

/// Likewise, and the tensor gets what `change` leaves there.
///
/// # Safety
/// Until `change` returns, no handle to the same storage may use it.
///
/// ```compile_fail,E0133
/// let _ = orchestrator_torch_ext::with_bytes_mut(&tch::Tensor::new(), |bytes| bytes.len());
/// ```
pub unsafe fn with_bytes_mut<R>(tensor: &Tensor, change: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
    if tensor.device() != Device::Cpu || !tensor.is_contiguous() {
        let host = tensor.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?;
        // SAFETY: `host` is a copy that nothing else has.
        let result = unsafe { with_bytes_mut(&host, change) }?;
        tensor.f_detach()?.f_copy_(&host)?;
        return Ok(result);
    }
    let length = tensor.numel() * tensor.f_kind()?.elt_size_in_bytes();
    if length == 0 {
        return Ok(change(bytemuck::cast_slice_mut::<u64, u8>(&mut [])));
    }
    // SAFETY: it is contiguous, on the CPU and not empty, and outlives the slice.
    Ok(change(unsafe { slice::from_raw_parts_mut(tensor.data_ptr().cast(), length) }))
}

/// A copy of the tensor's elements, in row-major order.
pub fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    // SAFETY: only the copying runs meanwhile.
    unsafe { with_bytes(tensor, <[u8]>::to_vec) }
}
