//! The worker process of a run whose parts are all native.

use std::convert::Infallible;
use std::error::Error;
use std::process::ExitCode;

use orchestrator_engine::native::Native;
use orchestrator_engine::worker::Worker;

fn main() -> ExitCode {
    let Err(error) = work();
    eprintln!("orchestrator-worker can't start (it is meant to be run by `orchestrator`): {error}");
    ExitCode::FAILURE
}

fn work() -> Result<Infallible, Box<dyn Error>> {
    // Threads inherit the mode, so it comes first. Adam's moments decay into denormals, which are
    // slow.
    orchestrator_torch_ext::set_flush_denormal(true);
    orchestrator_os::keep_freed_memory();
    let (worker, inbox) = Worker::connect(orchestrator_os::take_channel()?)?;
    let link = worker.link.clone();
    orchestrator_os::on_stop_signal(move |signal| link.signalled(signal))?;
    let parts = Native::new(&worker.experiment, &worker.assignment, worker.link.clone());
    worker.run(inbox, &parts, orchestrator_os::exit_with_children)
}
