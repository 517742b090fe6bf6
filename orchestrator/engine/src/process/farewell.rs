//! `exception` and `run_end`, after a failure. The checkpoint is already saved.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_loader::{Kind, NoticeView};
use orchestrator_protocol::message::{Cause, Job, Notice};
use orchestrator_store::progress::Progress;
use orchestrator_vocabulary::{EventKind, Failure};

use super::Worker;
use crate::plugins::{Subscriber, Subscribers};

/// How long a call that the loop's thread is still making may keep a handler from being used.
const BUSY: Duration = Duration::from_millis(500);

/// The `leader` fires both events, and the other ranks `run_end` alone. Each plugin gets a thread,
/// so that one that hangs holds up no other.
pub fn bid(worker: &'static Worker, failure: &Failure, progress: Progress, leader: bool) {
    if let Job::Rescue(run_context) = &worker.assignment.job {
        let _ = worker.subscribers.set(Subscribers::unbuilt(worker, run_context));
    }
    let step = failure.step.unwrap_or(progress.position.step);
    let end = Notice {
        failure: Some(failure.clone()),
        checkpoint: failure.saved_step.map(|step| worker.run_dir().checkpoints().path_of(step)),
        ..Notice::bare(EventKind::RunEnd, progress.position.epoch, step)
    };
    let exception = Notice { event: EventKind::Exception, phase: failure.phase, ..end.clone() };
    let notices: Arc<[Notice]> = leader.then_some(exception).into_iter().chain([end]).collect();

    let (done, all_done) = mpsc::channel();
    let mut waiting = Vec::new();
    for subscriber in worker.subscribers.get().into_iter().flat_map(Subscribers::all) {
        let (notices, done) = (notices.clone(), done.clone());
        let state = progress.plugins.get(subscriber.key()).cloned();
        let tell = move || {
            if let Err(cause) = tell(worker, subscriber, state, &notices, leader) {
                worker.warn(cause.message);
            }
            let _ = done.send(subscriber.key());
        };
        waiting.extend(thread::Builder::new().spawn(tell).ok().map(|_| subscriber.key()));
    }
    let deadline = Instant::now() + worker.experiment.launch.patience();
    while !waiting.is_empty() {
        match all_done.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(key) => waiting.retain(|each| *each != key),
            Err(_) => {
                return worker
                    .warn(format!("gave up waiting for {} to wind up", waiting.join(", ")));
            }
        }
    }
}

fn tell(
    worker: &Worker,
    subscriber: &Subscriber,
    state: Option<Arc<str>>,
    notices: &[Notice],
    leader: bool,
) -> Result<(), Cause> {
    let is_model = subscriber.recipe.kind == Kind::Model;
    let notices: Vec<_> =
        notices.iter().filter(|notice| !subscriber.has_had(notice.event)).collect();
    let (mut instance, subscriptions) =
        match subscriber.take(if is_model { Duration::ZERO } else { BUSY }) {
            Some(instance) => (instance, subscriber.declaration.subscriptions.clone()),
            None if is_model || !leader => return Ok(()),
            None => match Subscriber::build_inline(&subscriber.recipe)? {
                Some((instance, declaration)) => (instance, declaration.subscriptions),
                None => return Ok(()),
            },
        };
    if let Some(state) = state {
        instance.load_state(&state)?;
    }
    for notice in notices {
        if let Err(fault) = NoticeView::deliver(notice, &mut instance, &subscriptions, leader) {
            worker.warn(fault.to_string());
        }
    }
    // A handler's destructor may flush; a model's tensors may still be in the loop's hands.
    if is_model { Ok(()) } else { Ok(instance.destroy()?) }
}
