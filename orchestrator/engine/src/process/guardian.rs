//! The thread that answers the supervisor, and stands in for it when it is gone.
//!
//! It never waits for the loop's thread to notice anything: that one may be in a plugin that hangs,
//! or in a collective with a dead peer. It is left where it is until the process exits.

use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_os::exit_with_children;
use orchestrator_protocol::message::{FromChild, Job, ToChild};
use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_store::checkpoint::{Contents, Occasion};
use orchestrator_store::progress::Progress;
use orchestrator_vocabulary::{Failure, FailureKind, Phase, Subscription};

use super::{Worker, farewell};

const POLL: Duration = Duration::from_millis(10);

pub fn serve(
    worker: &'static Worker,
    inbox: impl Iterator<Item = ToChild>,
    go: &Sender<Vec<Subscription>>,
) -> ! {
    let mut has_started = matches!(worker.assignment.job, Job::Rescue(_));
    for message in inbox {
        match message {
            ToChild::Go { watched } => has_started = go.send(watched).is_ok(),
            ToChild::Written(count) => worker.written.store(count, SeqCst),
            ToChild::Interrupt => worker.interrupt(None),
            ToChild::Halt { at } => worker.send(&FromChild::Halted(freeze(worker, at))),
            // If the supervisor has died since, another rank may have taken the save on.
            ToChild::Save { failure, from_snapshot } if worker.board.claim_save() => {
                save_and_leave(worker, failure, from_snapshot)
            }
            ToChild::Save { failure, .. } | ToChild::Leave { failure: Some(failure) } => {
                leave(worker, &failure)
            }
            ToChild::Leave { failure: None } => exit_with_children(0),
            ToChild::Abandoned(failure) if has_started => save_unled(worker, failure),
            ToChild::Abandoned(_) => break,
            ToChild::Assign(_) | ToChild::Notice(_) => {}
        }
    }
    if has_started { carry_on_alone(worker) } else { exit_with_children(1) }
}

fn freeze(worker: &Worker, at: u64) -> Option<u64> {
    // A rank that is behind only needs a turn on a core; one that gets no further is stuck.
    let catch_up = (worker.experiment.launch.patience() / 2).min(Duration::from_secs(1));
    let commit = worker.vault.freeze(at, catch_up).filter(|_| crate::gpus::release(worker));
    worker.slot().set(Cell::Standing, commit.map_or(1, |commit| commit + 2));
    commit
}

fn save_and_leave(worker: &'static Worker, mut failure: Failure, from_snapshot: bool) -> ! {
    let mut progress = Progress::default();
    let mut save = |contents: &dyn Contents| {
        progress = contents.manifest().progress;
        worker.save(contents, Occasion::Rescue).map_err(|error| error.to_string())
    };
    let saved = match &worker.assignment.job {
        Job::Check { .. } | Job::Evaluate { .. } | Job::Predict { .. } => None,
        _ if !from_snapshot => worker.vault.with_contents(&mut save),
        _ => match worker.snapshots.as_ref().map(|snapshots| snapshots.newest()) {
            Some(Ok(snapshot)) => snapshot.map(|snapshot| save(&snapshot)),
            Some(Err(error)) => Some(Err(format!("can't read the snapshot: {error}"))),
            None => None,
        },
    };
    let saved = saved.transpose();
    if let Err(error) = &saved {
        worker.log(&format!("error {error}"));
    }
    let newest = worker.run_dir().checkpoints().newest_manifest().map(|manifest| manifest.progress);
    failure.saved_step = newest.as_ref().map(|newest| newest.position.step);
    worker.send(&FromChild::Saved(saved.map(drop)));
    farewell::bid(
        worker,
        &failure,
        newest.filter(|newest| newest.commit > progress.commit).unwrap_or(progress),
        true,
    );
    exit_with_children(1)
}

fn leave(worker: &'static Worker, failure: &Failure) -> ! {
    farewell::bid(worker, failure, worker.vault.progress(), false);
    exit_with_children(1)
}

/// With no supervisor, the ranks stop as for a signal.
fn carry_on_alone(worker: &'static Worker) -> ! {
    worker.log("error the supervisor is gone; saving and stopping");
    worker.interrupt(None);
    worker.vault.wait_for_loop(worker.experiment.launch.patience());
    save_unled(worker, Failure::new(FailureKind::Interrupt, "the supervisor was killed"))
}

/// The ranks of this node pick who saves on the board.
fn save_unled(worker: &'static Worker, cause: Failure) -> ! {
    let patience = worker.experiment.launch.patience();
    let commit = freeze(worker, worker.board.highest_commit());

    let (slot, board) = (worker.slot(), &worker.board);
    let is_rescue = matches!(worker.assignment.job, Job::Rescue(_));
    let standings = || board.slots().map(|slot| slot.get(Cell::Standing));
    let briefly = (patience / 2).min(Duration::from_secs(2));
    wait_until(briefly, || is_rescue || standings().all(|standing| standing > 0));
    // The rank that is furthest on goes first, but it may have died since it said so.
    let is_highest = || standings().all(|standing| standing <= slot.get(Cell::Standing));
    wait_until(briefly, || is_rescue || is_highest() || board.slot(0).get(Cell::Claimed) != 0);

    let mut failure = match worker.own_failure.get().filter(|cause| !cause.is_echo) {
        Some(own) => Failure::new(own.kind, &own.message),
        None => cause,
    };
    (failure.signal, failure.step) = (worker.signal(), Some(slot.get(Cell::Step)));
    failure.phase = Phase::from_code(slot.get(Cell::Phase) as u32);
    if is_rescue || board.claim_save() {
        let snapshot = worker.snapshots.as_ref().and_then(|snapshots| snapshots.newest_commit());
        save_and_leave(worker, failure, snapshot > commit)
    }
    leave(worker, &failure)
}

fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !condition() && Instant::now() < deadline {
        thread::sleep(POLL);
    }
}

/// Ends the process within the grace after the supervisor's death, even if the guardian is stuck. A
/// save that is still advancing is not cut short.
pub fn outlive_supervisor_briefly(worker: &Worker, channel: &UnixStream) {
    orchestrator_os::wait_for_hang_up(channel);
    let (slot, launch) = (worker.slot(), &worker.experiment.launch);
    let mut deadline = Instant::now() + launch.patience() * 3;
    let mut beats = slot.get(Cell::Heartbeats);
    while Instant::now() < deadline {
        thread::sleep(POLL);
        if slot.activity() == Activity::Saving && slot.get(Cell::Heartbeats) != beats {
            deadline = deadline.max(Instant::now() + launch.patience());
        }
        beats = slot.get(Cell::Heartbeats);
    }
    exit_with_children(1)
}
