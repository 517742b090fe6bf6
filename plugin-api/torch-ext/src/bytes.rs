//! A tensor's memory as a slice.

use std::slice;

use tch::{Device, Tensor};

use crate::Result;

/// Lends `read` the tensor's elements in row-major order, with no copy if it is already contiguous
/// and on the CPU. Nothing may change the tensor until `read` returns.
pub fn with_bytes<R>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
    let host = tensor.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?;
    let length = host.numel() * host.f_kind()?.elt_size_in_bytes();
    if length == 0 {
        return Ok(read(&[]));
    }
    // SAFETY: `host` is contiguous, on the CPU and not empty, and outlives the slice.
    Ok(read(unsafe { slice::from_raw_parts(host.data_ptr().cast(), length) }))
}

/// Likewise, and the tensor gets what `change` leaves there. Nothing else may use it meanwhile.
pub fn with_bytes_mut<R>(tensor: &Tensor, change: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
    if tensor.device() != Device::Cpu || !tensor.is_contiguous() {
        let host = tensor.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?;
        let result = with_bytes_mut(&host, change)?;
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
