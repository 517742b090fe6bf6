//! This worker's GPUs, if it has any. Batches arrive and gradients are summed on the first.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use orchestrator_collectives::Aborter;
use orchestrator_config::options::running::Launch;
use orchestrator_protocol::message::{Cause, FromChild};
use orchestrator_torch_ext::cuda;
use orchestrator_vocabulary::FailureKind;

use super::Link;
use crate::parts::{Reporter, Result, Stop};

/// A GPU that can't be used is refused: a quiet run on the CPU would waste a night.
pub fn start(gpus: &[u32], launch: &Launch, link: Arc<Link>) -> Result<()> {
    let Some(first) = gpus.first() else { return Ok(()) };
    cuda::on_abort_from_lost_context(gpus.to_vec(), move |error| {
        link.log(&format!("error {error}"));
        link.send(FromChild::Failed(Cause::new(FailureKind::Error, error.to_string())));
        orchestrator_os::exit_with_children(1)
    });
    let &Launch { deterministic, tf32, cudnn_benchmark, .. } = launch;
    cuda::start(*first, cuda::Options { deterministic, tf32, cudnn_benchmark })
        .and_then(|()| gpus.iter().copied().try_for_each(cuda::try_out))
        .map_err(|error| {
            let advice = "`orchestrator doctor` may tell why";
            Stop::invalid("launch.device", format!("the GPU can't be used ({advice}): {error}"))
        })
}

/// The bytes that this process could still allocate, if it has run out of them on a GPU.
pub fn room_after(failure: &str, gpu: u32) -> Option<u64> {
    let memory = failure.contains("CUDA out of memory").then(|| cuda::memory(gpu))?.ok()?;
    Some((cuda::free_bytes(gpu).ok()? + memory.reserved).saturating_sub(memory.allocated))
}

/// Once the state is frozen: aborts a collective that may wait for a dead peer. Gives the reason if
/// the state can't be read, as after a kernel's fault or behind a kernel that never ends.
pub fn release(
    gpus: Vec<u32>,
    aborter: Option<Arc<Aborter>>,
    patience: Duration,
) -> Result<(), String> {
    if gpus.is_empty() {
        return Ok(());
    }
    // The abort may itself wait for the peer, and the state can be read all the same.
    let _ = thread::Builder::new().spawn(move || aborter.map(|aborter| aborter.abort()));
    let (answer, answered) = mpsc::channel();
    let _ = thread::Builder::new()
        .spawn(move || answer.send(gpus.into_iter().try_for_each(cuda::wait)));
    let waited = answered.recv_timeout(patience).map_err(|_| "a kernel is still running")?;
    waited.map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
}
