//! When to copy the committed state into the supervisor's memory.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_store::checkpoint::Snapshots;

use super::committed::CommittedState;
use crate::parts::Reporter;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// Holds the cost to 1% of the run, however large the model.
const COPIES_PER_INTERVAL: u32 = 100;

pub struct Snapshotter<'a> {
    committed: &'a CommittedState,
    reporter: &'a dyn Reporter,
    /// `None` on ranks that take no snapshots.
    regions: Option<&'a Snapshots>,
    due: Instant,
    /// The time that a copy takes when neither fresh pages nor a busy machine slow it.
    quickest: Duration,
    newest_commit: Option<u64>,
    reserving: Option<JoinHandle<io::Result<()>>>,
}

impl<'a> Snapshotter<'a> {
    pub fn new(
        committed: &'a CommittedState,
        regions: Option<&'a Snapshots>,
        reporter: &'a dyn Reporter,
    ) -> Self {
        Self {
            committed,
            reporter,
            regions,
            due: Instant::now(),
            quickest: Duration::MAX,
            newest_commit: None,
            reserving: None,
        }
    }

    /// Takes the first snapshot, and has the other region's pages made ready off this thread.
    pub fn start(&mut self, commit: u64) {
        self.take(commit);
        if let Some(Snapshots([first, second, _])) = self.regions {
            let bytes = first.metadata().map_or(0, |metadata| metadata.len());
            let second = second.try_clone();
            let reserve = move || orchestrator_os::reserve(&second?, bytes);
            self.reserving = thread::Builder::new().spawn(reserve).ok();
        }
        // This copy met fresh pages: a hundred times its time would put far too much work at stake.
        self.due = Instant::now() + SHORTEST_INTERVAL;
    }

    pub fn take_if_due(&mut self, commit: u64) {
        if self.regions.is_some()
            && Instant::now() >= self.due
            && self.reserving.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.take(commit);
        }
    }

    /// `None` if this rank takes none, or the last has failed.
    pub fn regions(&self) -> Option<&'a Snapshots> {
        self.regions
    }

    pub fn take(&mut self, commit: u64) {
        let Some(regions) = self.regions.filter(|_| self.newest_commit != Some(commit)) else {
            return;
        };
        let (slot, start) = (self.reporter.status(), Instant::now());
        let copy =
            || self.committed.with_contents_unless_frozen(|contents| regions.write(contents));
        if let Some(Err(error)) = slot.during(Activity::Saving, copy) {
            self.reporter.warn(format!(
                "no more snapshots are taken, so a crash of all ranks would cost work: {error}"
            ));
            self.regions = None;
        }
        let spent = start.elapsed();
        self.quickest = self.quickest.min(spent);
        self.due = Instant::now() + SHORTEST_INTERVAL.max(self.quickest * COPIES_PER_INTERVAL);
        self.newest_commit = Some(commit);
        slot.add(Cell::SnapshotNanos, spent.as_nanos() as u64);
        slot.add(Cell::Snapshots, 1);
    }
}
