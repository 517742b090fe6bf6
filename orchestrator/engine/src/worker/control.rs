//! The thread that answers the supervisor, and stands in for it when it is gone.
//!
//! It never waits for the loop's thread to notice anything: that one may be in a plugin that hangs,
//! or in a collective with a dead peer. It is left where it is until the process exits.

use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_protocol::message::{FromChild, Job, ToChild};
use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_store::checkpoint::{Contents, Occasion};
use orchestrator_store::progress::Progress;
use orchestrator_vocabulary::{Failure, FailureKind, Phase, Subscription};

use super::shutdown::Shutdown;
use super::{Worker, gpus};
use crate::parts::{Parts, Reporter};
use crate::plugins::Subscribers;

const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Control<'a> {
    pub worker: &'a Worker,
    pub parts: &'a dyn Parts,
    pub exit: fn(i32) -> !,
}

impl Control<'_> {
    pub fn serve(self, inbox: impl Iterator<Item = ToChild>, go: &Sender<Vec<Subscription>>) -> ! {
        let (link, mut has_started) = (&self.worker.link, self.is_rescue());
        for message in inbox {
            match message {
                ToChild::Go { watched } => has_started = go.send(watched).is_ok(),
                ToChild::Written(count) => link.written.store(count, SeqCst),
                ToChild::Interrupt => link.interrupt(),
                ToChild::Halt { at } => link.send(FromChild::Halted(self.freeze(at))),
                // If the supervisor has died since, another rank may have taken the save on.
                ToChild::Save { failure, from_snapshot } if link.shared.claim_save() => {
                    self.save_and_leave(failure, from_snapshot)
                }
                ToChild::Save { failure, .. } | ToChild::Leave { failure: Some(failure) } => {
                    self.leave(&failure, self.worker.committed.progress(), false)
                }
                ToChild::Leave { failure: None } => (self.exit)(0),
                ToChild::Abandoned(failure) if has_started => self.save_unsupervised(failure),
                ToChild::Abandoned(_) => break,
                ToChild::Assign(_) | ToChild::Notice(_) => {}
            }
        }
        if !has_started {
            (self.exit)(1)
        }
        // With no supervisor, the ranks stop as for a signal.
        link.log("error the supervisor is gone; saving and stopping");
        link.interrupt();
        self.worker.committed.wait_for_loop(self.patience());
        self.save_unsupervised(Failure::new(FailureKind::Interrupt, "the supervisor was killed"))
    }

    /// Ends the process within the grace after the supervisor's death, even if `serve` is stuck. A
    /// save that is still advancing is not cut short.
    pub fn watch(self, channel: &UnixStream) -> ! {
        orchestrator_os::wait_for_hang_up(channel);
        let status = self.worker.link.status();
        let mut deadline = Instant::now() + self.patience() * 3;
        let mut beats = status.get(Cell::Heartbeats);
        while Instant::now() < deadline {
            thread::sleep(POLL);
            if status.activity() == Activity::Saving && status.get(Cell::Heartbeats) != beats {
                deadline = deadline.max(Instant::now() + self.patience());
            }
            beats = status.get(Cell::Heartbeats);
        }
        (self.exit)(1)
    }

    fn patience(self) -> Duration {
        self.worker.experiment.launch.patience()
    }

    fn is_rescue(self) -> bool {
        matches!(self.worker.assignment.job, Job::Rescue(_))
    }

    /// Gives the commit that this rank can save.
    fn freeze(self, at: u64) -> Option<u64> {
        let Worker { link, committed, assignment, aborter, saver, .. } = self.worker;
        // A rank that is behind only needs a turn on a core; one that gets no further is stuck.
        let catch_up = (self.patience() / 2).min(Duration::from_secs(1));
        let commit = committed.freeze(at, catch_up).filter(|_| {
            let gpus = assignment.placement.gpus.clone();
            gpus::release(gpus, aborter.get().cloned(), self.patience() / 3)
                .map_err(|why| {
                    link.log(&format!("warn  this rank's state can't be read from its GPU: {why}"))
                })
                .is_ok()
        });
        // One that fails stays pinned, and is tried again with the last save.
        let _ = saver.wait(link.status());
        link.status().set(Cell::Standing, commit.map_or(1, |commit| commit + 2));
        commit
    }

    fn save_and_leave(self, mut failure: Failure, from_snapshot: bool) -> ! {
        let Worker { link, committed, assignment, folder, snapshots, .. } = self.worker;
        let planned = |pinned: &dyn Contents| folder.save(pinned, Occasion::Planned, link.status());
        let pinned = snapshots.as_ref().map_or(Ok(()), |all| all.save_pinned(planned));
        let mut progress = Progress::default();
        let mut save = |contents: &dyn Contents| {
            progress = contents.manifest().progress;
            folder
                .save(contents, Occasion::Rescue, link.status())
                .map_err(|error| error.to_string())
        };
        let saved = match &assignment.job {
            job if !matches!(job, Job::Train { .. } | Job::Rescue(_)) => None,
            _ if !from_snapshot => committed.with_contents(&mut save),
            _ => match snapshots.as_ref().map(|snapshots| snapshots.newest()) {
                Some(Ok(snapshot)) => snapshot.map(|snapshot| save(&snapshot)),
                Some(Err(error)) => Some(Err(format!("can't read the snapshot: {error}"))),
                None => None,
            },
        };
        let saved = saved.transpose().and(pinned.map_err(|error| error.to_string()));
        let saved = saved.inspect_err(|error| link.log(&format!("error {error}")));
        let newest = folder.now().checkpoints().newest_manifest().map(|manifest| manifest.progress);
        failure.saved_step = newest.as_ref().map(|newest| newest.position.step);
        link.send(FromChild::Saved(saved));
        let newest = newest.filter(|newest| newest.commit > progress.commit);
        self.leave(&failure, newest.unwrap_or(progress), true)
    }

    /// The ranks of this node pick who saves, through the shared status.
    fn save_unsupervised(self, cause: Failure) -> ! {
        let Worker { link, committed, snapshots, own_failure, .. } = self.worker;
        let (shared, status, is_rescue) = (&link.shared, link.status(), self.is_rescue());
        let commit = self.freeze(shared.highest_commit());
        let standings = || shared.slots().map(|slot| slot.get(Cell::Standing));
        let briefly = (self.patience() / 2).min(Duration::from_secs(2));
        wait_until(briefly, || is_rescue || standings().all(|standing| standing > 0));
        // The rank that is furthest on goes first, but it may have died since it said so.
        let is_highest = || standings().all(|standing| standing <= status.get(Cell::Standing));
        wait_until(briefly, || is_rescue || is_highest() || shared.slot(0).get(Cell::Claimed) != 0);
        let own = own_failure.get().filter(|own| !own.is_echo);
        let mut failure = own.map_or(cause, |own| Failure::new(own.kind, &own.message));
        (failure.signal, failure.step) = (link.signal(), Some(status.get(Cell::Step)));
        failure.phase = Phase::from_code(status.get(Cell::Phase) as u32);
        if is_rescue || shared.claim_save() {
            let snapshot = snapshots.as_ref().and_then(|snapshots| snapshots.newest_commit());
            self.save_and_leave(failure, snapshot > commit)
        }
        self.leave(&failure, committed.progress(), false)
    }

    fn leave(self, failure: &Failure, progress: Progress, leader: bool) -> ! {
        let Worker { link, assignment, experiment, folder, subscribers, .. } = self.worker;
        if let Job::Rescue(context) = &assignment.job {
            let _ = subscribers.set(Subscribers::unbuilt(experiment, context));
        } else if let Some(stack) =
            (failure.kind == FailureKind::Stall).then(|| self.parts.stack()).flatten()
        {
            link.warn(format!("at the stall, rank {} {stack}", link.rank()));
        }
        let Some(subscribers) = subscribers.get() else { (self.exit)(1) };
        let checkpoint = failure.saved_step.map(|step| folder.now().checkpoints().path_of(step));
        let shutdown =
            Shutdown { subscribers, parts: self.parts, reporter: &**link, progress, leader };
        shutdown.run(failure, checkpoint, self.patience(), self.exit)
    }
}

fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !condition() && Instant::now() < deadline {
        thread::sleep(POLL);
    }
}
