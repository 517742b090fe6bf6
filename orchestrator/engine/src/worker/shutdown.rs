//! `exception` and `run_end`, after a failure. The checkpoint is already saved.

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_protocol::message::Notice;
use orchestrator_store::progress::Progress;
use orchestrator_vocabulary::{EventKind, Failure};

use crate::parts::{Parts, Reporter, Result, Stop};
use crate::plugins::{Subscriber, Subscribers};

/// How long a call that the loop's thread is still making may keep a handler from being used.
const BUSY: Duration = Duration::from_millis(500);

pub struct Shutdown<'a> {
    pub subscribers: &'a Subscribers,
    /// For a handler that the loop's thread is stuck in, or that was never constructed.
    pub parts: &'a dyn Parts,
    pub reporter: &'a dyn Reporter,
    pub progress: Progress,
    /// It fires both events, and the other ranks `run_end` alone.
    pub leader: bool,
}

impl Shutdown<'_> {
    /// Each plugin gets a thread, so that one that hangs holds up no other.
    pub fn run(
        &self,
        failure: &Failure,
        checkpoint: Option<PathBuf>,
        patience: Duration,
        exit: fn(i32) -> !,
    ) -> ! {
        let position = self.progress.position;
        let end = Notice {
            failure: Some(failure.clone()),
            checkpoint,
            ..Notice::bare(EventKind::RunEnd, position.epoch, failure.step.unwrap_or(position.step))
        };
        let exception = Notice { event: EventKind::Exception, phase: failure.phase, ..end.clone() };
        let notices = &Vec::from_iter(self.leader.then_some(exception).into_iter().chain([end]));
        let ((done, all_done), deadline) = (mpsc::channel(), Instant::now() + patience);
        thread::scope(|scope| {
            let mut waiting = Vec::new();
            for subscriber in self.subscribers.all() {
                let (key, done) = (subscriber.key.as_str(), done.clone());
                let tell = move || {
                    self.warn_of(self.tell(subscriber, notices));
                    let _ = done.send(key);
                };
                waiting.extend(thread::Builder::new().spawn_scoped(scope, tell).ok().map(|_| key));
            }
            while !waiting.is_empty() {
                let Ok(key) =
                    all_done.recv_timeout(deadline.saturating_duration_since(Instant::now()))
                else {
                    self.reporter
                        .warn(format!("gave up waiting for {} to wind up", waiting.join(", ")));
                    break;
                };
                waiting.retain(|each| *each != key);
            }
            exit(1)
        })
    }

    fn tell(&self, subscriber: &Subscriber, notices: &[Notice]) -> Result<()> {
        let is_model = subscriber.is_model();
        let notices = Vec::from_iter(notices.iter().filter(|each| !subscriber.has_had(each.event)));
        let mut handler = subscriber.take(if is_model { Duration::ZERO } else { BUSY });
        if handler.is_none() && !is_model && self.leader {
            handler = self.parts.handler(&subscriber.key, &self.subscribers.context)?;
        }
        let Some(mut handler) = handler else { return Ok(()) };
        if let Some(state) = self.progress.plugins.get(&subscriber.key) {
            handler.load_state(state)?;
        }
        notices.into_iter().for_each(|notice| self.warn_of(handler.on_notice(notice, self.leader)));
        // A handler's destructor may flush; a model's tensors may still be in the loop's hands.
        if is_model {
            std::mem::forget(handler);
            return Ok(());
        }
        handler.destroy()
    }

    fn warn_of(&self, outcome: Result<()>) {
        if let Err(Stop::Failed(cause)) = outcome {
            self.reporter.warn(cause.message);
        }
    }
}
