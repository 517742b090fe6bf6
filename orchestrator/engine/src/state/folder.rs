//! The run's folder, which may be moved or deleted at any time, and saving into it.

use std::fs::File;
use std::io;

use orchestrator_config::options::units::Keep;
use orchestrator_protocol::status::{Activity, Cell, Slot};
use orchestrator_store::checkpoint::{Contents, Occasion};
use orchestrator_store::rows::RowLog;
use orchestrator_store::run_dir::RunDir;

pub struct RunFolder {
    pub at_start: RunDir,
    /// The workers' lock on it, by which it is found again.
    pub lock: Option<File>,
    /// Resolved, as TOML.
    pub experiment: String,
    pub keep: Keep,
}

impl RunFolder {
    /// Don't keep the answer.
    pub fn now(&self) -> RunDir {
        self.at_start.held_with(self.lock.as_ref())
    }

    pub fn new_rows(&self) -> RowLog {
        RowLog::new(self.now().path())
    }

    /// As this rank's activity. Gives the newest checkpoint's step.
    pub fn save(
        &self,
        contents: &dyn Contents,
        occasion: Occasion,
        status: Slot,
    ) -> io::Result<u64> {
        // The loop's thread, coming out of a failed collective, may set another activity meanwhile.
        let advance = || {
            status.set(Cell::Activity, Activity::Saving as u64);
            status.heartbeat();
        };
        status.during(Activity::Saving, || self.write(contents, occasion, &advance))
    }

    pub(super) fn write(
        &self,
        contents: &dyn Contents,
        occasion: Occasion,
        advance: &dyn Fn(),
    ) -> io::Result<u64> {
        loop {
            let folder = self.now();
            let saved = folder.checkpoints().save(contents, occasion, self.keep, advance);
            if folder != self.now() {
                continue;
            }
            // The supervisor would see to it, but may be gone.
            if self.lock.is_some() && !folder.experiment().exists() {
                folder.store_experiment(&self.experiment)?;
            }
            return saved;
        }
    }
}
