//! Numbers that are read from a GPU later, so that a whole step needs one wait for all of them.

use tch::{Device, Tensor};

use crate::ShapeError;
use crate::error::Fit;

/// The tensor on the host. From a GPU among `awaited` it is only on its way, and must not be read
/// until the caller has waited for that GPU.
pub fn download(tensor: &Tensor, awaited: &[Device]) -> Tensor {
    match tensor.device() {
        // Its graph must not live until the step's end.
        Device::Cpu if tensor.requires_grad() => tensor.detach(),
        Device::Cpu => tensor.shallow_clone(),
        gpu => {
            tensor.detach().to_device_(Device::Cpu, tensor.kind(), awaited.contains(&gpu), false)
        }
    }
}

/// The part of a computation that reads downloads.
pub(crate) type Rest<T> = Box<dyn FnOnce() -> Fit<T>>;

pub(crate) fn then<T>(rest: impl FnOnce() -> Fit<T> + 'static) -> Fit<Rest<T>> {
    Ok(Box::new(rest))
}

pub(crate) struct Check {
    /// A download: 1 if any value is wrong, and then the first such value.
    pub found: Tensor,
    pub error: Box<dyn FnOnce(f32) -> ShapeError>,
}

#[must_use]
pub struct Deferred<T> {
    pub(crate) checks: Vec<Check>,
    pub(crate) rest: Rest<T>,
}

impl<T> Deferred<T> {
    /// Call it after waiting for the GPUs that were named as awaited.
    pub fn finish(self) -> Result<T, ShapeError> {
        for Check { found, error } in self.checks {
            if found.double_value(&[0]) != 0.0 {
                return Err(error(found.double_value(&[1]) as f32));
            }
        }
        (self.rest)().map_err(|misfit| ShapeError::new("the batch's numbers", misfit))
    }
}
