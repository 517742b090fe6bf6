//! The worker process of a run whose parts are all native.

use std::convert::Infallible;
use std::error::Error;
use std::process::ExitCode;

use orchestrator_engine::native::Native;
use orchestrator_engine::worker::Worker;

/// It also replaces `malloc` for libtorch and the plugins. A small step makes some 700 allocations,
/// most of them in libtorch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = work();
    eprintln!("orchestrator-worker can't start (it is meant to be run by `orchestrator`): {error}");
    ExitCode::FAILURE
}

fn work() -> Result<Infallible, Box<dyn Error>> {
    let (worker, inbox) = Worker::of_this_process()?;
    let parts = Native::new(&worker.experiment, &worker.assignment, worker.link.clone());
    worker.run(inbox, &parts, orchestrator_os::exit_with_children)
}
