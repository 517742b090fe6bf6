//! The sweep's folder. Every file in it is replaced whole or not at all.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::run_dir::{Lock, RunDir, SWEEP_FILE as STATE};
use serde::{Deserialize, Serialize};

use crate::state::{FORMAT, State};
use crate::trial::Trial;

pub const EXPERIMENT: &str = "experiment.toml";
pub const BEST: &str = "best.toml";
pub const RESULT: &str = "result.json";
pub const TABLE: &str = "trials.csv";

pub struct Folder {
    dir: RunDir,
    lock: Lock,
}

impl Folder {
    /// Refuses a folder whose files a new sweep would overwrite.
    pub fn check_vacant(path: &Path) -> Result<(), Refusal> {
        let names = [STATE, EXPERIMENT, RESULT, TABLE, BEST, "trials"];
        let why = match names.into_iter().find(|name| path.join(name).exists()) {
            None => return Ok(()),
            Some(STATE) => "already holds a sweep; add --resume to continue it, or".into(),
            Some(name) => format!("holds no sweep, and one would overwrite its {name};"),
        };
        Err(Refusal::new(format!("{} {why} pick another folder", path.display())))
    }

    /// The trials of a sweep that was killed are waited for, up to `patience`.
    pub fn lock(dir: RunDir, patience: Duration, on_wait: impl FnOnce()) -> io::Result<Self> {
        Ok(Self { lock: dir.lock(patience, on_wait)?, dir })
    }

    /// Trials inherit it, so that it outlives a killed sweep while they save.
    pub fn lock_for_trials(&self) -> RawFd {
        self.lock.workers.as_raw_fd()
    }

    /// Where its files go now: another folder, if its own was moved or deleted.
    fn current(&self) -> RunDir {
        self.dir.held_with(Some(&self.lock.workers))
    }

    pub fn path(&self) -> PathBuf {
        self.current().path().to_owned()
    }

    pub fn check_in_place(&self) -> io::Result<()> {
        let (shown, now) = (self.dir.path().display(), self.current());
        if now == self.dir {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the sweep's folder, {shown}, is gone or has become another's; its state is saved in {}",
            now.path().display()
        )))
    }

    pub fn store_experiment(&self, text: &str) -> io::Result<()> {
        self.current().store_experiment(text)
    }

    pub fn state_file(&self) -> PathBuf {
        self.path().join(STATE)
    }

    pub fn load(&self) -> io::Result<State> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let read = || {
            let text = fs::read_to_string(self.state_file())?;
            let damaged = |error| io::Error::other(format!("the file is damaged: {error}"));
            match serde_json::from_str(&text).map_err(damaged)? {
                Versioned { format: ..=FORMAT } => serde_json::from_str(&text).map_err(damaged),
                Versioned { format } => Err(io::Error::other(format!(
                    "a newer orchestrator wrote it, in format {format}; this one reads up to \
                     {FORMAT}"
                ))),
            }
        };
        let mut state: State = read().map_err(naming(&self.state_file()))?;
        state.trials.iter_mut().for_each(Trial::restore_lone_run);
        Ok(state)
    }

    pub fn save(&self, state: &State) -> io::Result<()> {
        self.write_json(STATE, state)
    }

    pub fn write_json(&self, name: &str, json: &impl Serialize) -> io::Result<()> {
        self.write(name, &(orchestrator_store::json::to_indented(json)? + "\n"))
    }

    pub fn write(&self, name: &str, contents: &str) -> io::Result<()> {
        replace_file(&self.path().join(name), contents)
    }

    /// A sweep that was killed between its first two files has its experiment only in its state.
    pub fn stored_experiment(path: &Path) -> Option<String> {
        let state: State =
            serde_json::from_str(&fs::read_to_string(path.join(STATE)).ok()?).ok()?;
        Some(state.experiment)
    }
}
