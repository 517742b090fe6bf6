//! This worker's GPUs, if it has any.

use std::sync::{OnceLock, mpsc};
use std::thread;

use orchestrator_torch_ext::{Aborter, cuda};
use tch::Device;

use crate::process::Worker;
use crate::stop::{Result, Stop};

/// For the guardian, which must be able to end what the loop's thread has begun.
pub static COLLECTIVES: OnceLock<Aborter> = OnceLock::new();

/// Where batches arrive and gradients are summed.
pub fn first(worker: &Worker) -> Option<u32> {
    worker.assignment.placement.gpus.first().copied()
}

pub fn device(worker: &Worker) -> Device {
    first(worker).map_or(Device::Cpu, |gpu| Device::Cuda(gpu as usize))
}

/// A GPU that can't be used is refused: a quiet run on the CPU would waste a night.
pub fn start(worker: &Worker) -> Result<()> {
    let Some(gpu) = first(worker) else { return Ok(()) };
    let gpus = &worker.assignment.placement.gpus;
    cuda::start(gpu, worker.experiment.launch.deterministic)
        .and_then(|()| gpus.iter().copied().try_for_each(cuda::try_out))
        .map_err(|error| {
            let advice = "`orchestrator doctor` may tell why";
            Stop::invalid("launch.device", format!("the GPU can't be used ({advice}): {error}"))
        })
}

/// Once the vault is frozen: aborts a collective that may wait for a dead peer, and tells whether
/// the state can be read. It can't after a kernel's fault, or behind a kernel that never ends.
pub fn release(worker: &Worker) -> bool {
    let gpus = worker.assignment.placement.gpus.clone();
    if gpus.is_empty() || !worker.vault.is_filled() {
        return true;
    }
    // The abort may itself wait for the peer, and the state can be read all the same.
    let _ = thread::Builder::new().spawn(|| COLLECTIVES.get().map(Aborter::abort));
    let (answer, answered) = mpsc::channel();
    let _ = thread::Builder::new()
        .spawn(move || answer.send(gpus.into_iter().try_for_each(cuda::wait)));
    let cause = match answered.recv_timeout(worker.experiment.launch.patience() / 3) {
        Ok(Ok(())) => return true,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a kernel is still running".into(),
    };
    let cause = cause.lines().next().unwrap_or_default();
    worker.log(&format!("warn  this rank's state can't be read from its GPU: {cause}"));
    false
}
