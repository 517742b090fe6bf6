//! Writes checkpoints behind the loop, one at a time, each from the snapshot that is pinned for it.

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use orchestrator_protocol::message::FromChild;
use orchestrator_protocol::status::{Activity, Cell, Slot};
use orchestrator_store::checkpoint::{Contents, Occasion, Snapshots};

use super::folder::RunFolder;
use crate::parts::Reporter;

const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Saver {
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    is_busy: bool,
    error: Option<io::Error>,
}

impl Saver {
    /// For a thread of its own.
    pub fn serve(&self, snapshots: &Snapshots, folder: &RunFolder, reporter: &dyn Reporter) -> ! {
        let advance = || reporter.status().heartbeat();
        let save = |contents: &dyn Contents| folder.write(contents, Occasion::Planned, &advance);
        loop {
            drop(self.changed.wait_while(self.lock(), |work| !work.is_busy));
            let saved = snapshots.save_pinned(save);
            if saved.is_ok() {
                reporter.send(FromChild::Checkpointed);
            }
            *self.lock() = Work { is_busy: false, error: saved.err() };
            self.changed.notify_all();
        }
    }

    /// On the newest snapshot. The save before must be through.
    pub fn start(&self, snapshots: &Snapshots) -> io::Result<()> {
        snapshots.pin_newest()?;
        self.lock().is_busy = true;
        self.changed.notify_all();
        Ok(())
    }

    /// Fails if a write has, without waiting for one.
    pub fn check(&self) -> io::Result<()> {
        self.lock().error.take().map_or(Ok(()), Err)
    }

    pub fn wait(&self, status: Slot) -> io::Result<()> {
        status.during(Activity::Saving, || {
            let mut work = self.lock();
            while work.is_busy {
                // The loop's thread, coming out of a failed collective, may set another.
                status.set(Cell::Activity, Activity::Saving as u64);
                work = self.changed.wait_timeout(work, POLL).unwrap_or_else(|it| it.into_inner()).0;
            }
        });
        self.check()
    }

    fn lock(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
