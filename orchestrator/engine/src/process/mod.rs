//! The worker as a process: its start, its line to the supervisor, and its end.

mod farewell;
mod guardian;
mod link;

use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

pub use link::Worker;
use orchestrator_loader::Fault;
use orchestrator_protocol::message::{self, FromChild, Job, ToChild};

use crate::stop::Stop;
use crate::train::Engine;

/// Returns only if the worker can't start; otherwise the guardian ends the process.
pub fn work() -> ExitCode {
    let Err(error) = start();
    eprintln!("orchestrator-worker can't start (it is meant to be run by `orchestrator`): {error}");
    ExitCode::FAILURE
}

fn start() -> Result<std::convert::Infallible, Box<dyn Error>> {
    // Threads inherit the mode, so it comes first. Adam's moments decay into denormals, which are
    // slow.
    orchestrator_torch_ext::set_flush_denormal(true);
    orchestrator_os::keep_freed_memory();
    let channel = orchestrator_os::take_channel()?;
    let mut inbox = message::receive(channel.try_clone()?);
    let Some(Ok(ToChild::Assign(assignment))) = inbox.next() else {
        return Err("it got no assignment".into());
    };
    let worker: &'static Worker =
        Box::leak(Box::new(Worker::new(channel.try_clone()?, *assignment)?));
    tch::set_num_threads(worker.assignment.threads as i32);

    let label = format!("rank {}", worker.rank);
    orchestrator_loader::provide(
        label,
        worker.rank == 0,
        |message| worker.send(&message),
        || worker.slot().heartbeat(),
    );
    orchestrator_os::on_stop_signal(|signal| {
        worker.send(&FromChild::Signalled(signal));
        worker.interrupt(Some(signal));
    })?;
    let inbox = inbox.filter_map(|message| message.map_err(|cause| worker.fail(cause)).ok());
    let (go, wait_for_go) = mpsc::channel();
    thread::Builder::new()
        .name("guardian".into())
        .spawn(move || guardian::serve(worker, inbox, &go))?;
    thread::Builder::new()
        .name("watchdog".into())
        .spawn(move || guardian::outlive_supervisor_briefly(worker, &channel))?;

    if !matches!(worker.assignment.job, Job::Rescue(_)) {
        let run = || {
            // Never dropped: closing a rank's sockets would fail the others before the cause is
            // known.
            let engine = Box::leak(Box::new(Engine::assemble(worker)?));
            worker.send(&FromChild::Ready(Box::new(engine.plan.clone())));
            engine.run(wait_for_go.recv().map_err(|_| Stop::Interrupted)?)
        };
        // tch turns libtorch's exceptions, running out of memory among them, into panics.
        match panic::catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|payload| Err(Stop::error(Fault::panic_message(&*payload))))
        {
            Ok(summary) => worker.send(&FromChild::Finished(Box::new(summary))),
            Err(Stop::Interrupted) => worker.send(&FromChild::Stopped),
            Err(Stop::Failed(cause)) => worker.fail(*cause),
            Err(Stop::FailedElsewhere) => {}
        }
    }
    worker.vault.loop_has_ended();
    loop {
        thread::park();
    }
}
