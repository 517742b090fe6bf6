//! How the current thread computes.

use std::marker::PhantomData;

use tch::{Device, Kind};

use crate::ffi::{self, AutocastMode};
use crate::{Error, Result};

/// Makes this thread, and those that it starts later, treat denormal floats as zero. Returns
/// whether the processor can.
pub fn set_flush_denormal(on: bool) -> bool {
    ffi::shim_set_flush_denormal(on)
}

/// The whole process takes kernels that give the same bits each time, and warns where there is none.
pub fn prefer_deterministic() -> Result<()> {
    ffi::shim_prefer_deterministic().check()
}

/// Mixed precision on this thread, until dropped. Drop it before changing any weight: their casts
/// are cached for as long as it lives.
#[must_use = "autocast ends when the guard is dropped"]
pub struct Autocast {
    previous: AutocastMode,
    this_thread: PhantomData<*const ()>,
}

impl Autocast {
    /// `None` switches autocast off for that kind of device.
    pub fn enter(device: Device, dtype: Option<Kind>) -> Result<Self> {
        const HALF: i8 = 5;
        const BFLOAT16: i8 = 15;
        if !matches!(device, Device::Cpu | Device::Cuda(_)) {
            return Err(Error::new(format!("autocast runs on CPU and CUDA, not on {device:?}")));
        }
        let scalar_type = match dtype {
            Some(Kind::Half) => HALF,
            Some(Kind::BFloat16) | None => BFLOAT16,
            Some(other) => {
                return Err(Error::new(format!("autocast takes Half or BFloat16, not {other:?}")));
            }
        };
        let mut mode =
            AutocastMode { cuda: device.is_cuda(), enabled: dtype.is_some(), dtype: scalar_type };
        ffi::shim_swap_autocast(&mut mode).check()?;
        Ok(Self { previous: mode, this_thread: PhantomData })
    }
}

impl Drop for Autocast {
    fn drop(&mut self) {
        // The same call succeeded in `enter`, and a destructor has nobody to tell.
        let _ = ffi::shim_swap_autocast(&mut self.previous).check();
    }
}
