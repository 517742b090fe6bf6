//! A rank's GPUs, if it has any. A step starts its downloads as it goes, and waits once for all.

use orchestrator_toolbox::deferred::download;
use orchestrator_torch_ext::cuda;
use tch::{Device, Tensor};

use super::stop::Result;

#[derive(Clone, Default)]
pub struct Gpus {
    numbers: Vec<u32>,
    pub devices: Vec<Device>,
}

impl Gpus {
    pub fn new(numbers: &[u32]) -> Self {
        let devices = numbers.iter().map(|gpu| Device::Cuda(*gpu as usize)).collect();
        Self { numbers: numbers.to_vec(), devices }
    }

    /// Where batches arrive and gradients are summed.
    pub fn first(&self) -> Option<u32> {
        self.numbers.first().copied()
    }

    /// The tensor on the host, to be read after [`wait`](Self::wait).
    pub fn download(&self, tensor: &Tensor) -> Tensor {
        download(tensor, &self.devices)
    }

    pub fn wait(&self) -> Result<()> {
        Ok(self.numbers.iter().copied().try_for_each(cuda::wait)?)
    }

    /// Of the fullest one. An allocator of the user's own may keep no count.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.numbers.iter().filter_map(|gpu| Some(cuda::memory(*gpu).ok()?.peak)).max()
    }
}
