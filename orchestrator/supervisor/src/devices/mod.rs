//! Which GPUs there are, and which rank gets which.

mod assign;
mod inventory;
mod visible;

pub use assign::{LocalRanks, assign, environment, processes};
pub use inventory::{Gpu, installed};
pub use visible::visible;

use orchestrator_config::options::running::{DeviceChoice, Launch};

/// The GPUs that a run may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Available {
    /// In CUDA's order, each as `CUDA_VISIBLE_DEVICES` would name it.
    pub names: Vec<String>,
    /// Why there are fewer than the user may expect.
    pub shortfall: Option<String>,
}

pub fn available(launch: &Launch) -> Available {
    let variable = std::env::var_os("CUDA_VISIBLE_DEVICES");
    let variable = variable.as_ref().map(|list| list.to_string_lossy());
    if launch.device == DeviceChoice::Cpu || variable.as_deref() == Some("") {
        return Available::default();
    }
    match installed() {
        Ok(gpus) => visible(&gpus, variable.as_deref()),
        Err(cause) => Available { names: Vec::new(), shortfall: Some(cause) },
    }
}
