//! The run folder: where things lie in it, and who may write there.

mod moves;
mod overview;

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

pub use overview::{Overview, State};

use crate::checkpoint::{SAVING_LOCK, Store};
use crate::files::{is_taken, naming, try_lock_after_readers};

/// A sweep's state.
pub const SWEEP_FILE: &str = "sweep.json";
const SUPERVISOR_LOCK: &str = ".lock";
const WORKERS_LOCK: &str = ".workers.lock";
/// Shared by the workers of other nodes, so that a new command waits for their last save too.
const NODES_LOCK: &str = ".nodes.lock";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunDir(PathBuf);

/// Held while a command writes in a run folder. The kernel lets go of a dead holder's.
pub struct Lock {
    _supervisor: File,
    /// Workers inherit this one, so it outlives a killed supervisor while they save.
    pub workers: File,
}

impl RunDir {
    pub fn at(path: &Path) -> io::Result<Self> {
        let path: PathBuf = path::absolute(path).map_err(naming(path))?.components().collect();
        match path.to_str() {
            Some(_) => Ok(Self(path)),
            None => Err(naming(&path)(io::Error::other("the path is not valid UTF-8"))),
        }
    }

    /// Makes a folder in `parent` that no other run has, named by the time.
    pub fn fresh(parent: &Path) -> io::Result<Self> {
        loop {
            // A command that is refused meanwhile takes an empty parent away again.
            fs::create_dir_all(parent).map_err(naming(parent))?;
            let random = RandomState::new().hash_one(std::process::id());
            let tag: String = (0..4)
                .filter_map(|i| char::from_digit((random >> (16 * i)) as u16 as u32 % 36, 36))
                .collect();
            let path = parent
                .join(format!("{}-{tag}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S")));
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound && !parent.exists() => {}
                made => return made.map_err(naming(&path)).and_then(|()| Self::at(&path)),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn experiment(&self) -> PathBuf {
        self.0.join("experiment.toml")
    }

    pub fn result(&self) -> PathBuf {
        self.0.join("result.json")
    }

    pub fn metrics(&self) -> PathBuf {
        self.0.join("metrics.jsonl")
    }

    pub fn provenance(&self) -> PathBuf {
        self.0.join("provenance.json")
    }

    pub fn splits(&self) -> PathBuf {
        self.0.join("splits.json")
    }

    /// The run's own copy of the file that `model.path` names.
    pub fn kept_model(&self) -> PathBuf {
        self.0.join("kept-model.pt")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Tells the folders that several machines keep for one run from those of another.
    pub fn id(&self) -> PathBuf {
        self.0.join("run-id")
    }

    pub fn checkpoints(&self) -> Store {
        Store::new(self.0.join("checkpoints"))
    }

    /// A command that was refused before it started leaves no run behind.
    pub fn holds_run(&self) -> bool {
        (self.metrics().exists() && self.experiment().exists())
            || !self.checkpoints().steps().is_empty()
    }

    pub fn holds_sweep(&self) -> bool {
        self.0.join(SWEEP_FILE).is_file()
    }

    /// This folder if it holds a run or a sweep, or else those below it that do, by name.
    pub fn runs_within(&self) -> Vec<Self> {
        /// So that a slip of the hand doesn't search a whole disk.
        const MOST_LEVELS: usize = 4;
        let (mut found, mut level) = (Vec::new(), vec![self.clone()]);
        for _ in 0..=MOST_LEVELS {
            let (runs, others): (Vec<_>, Vec<_>) =
                level.into_iter().partition(|each| each.holds_run() || each.holds_sweep());
            found.extend(runs);
            let entries =
                others.iter().flat_map(|folder| fs::read_dir(&folder.0)).flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            level = folders.map(|entry| Self(entry.path())).collect();
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found
    }

    /// Refuses a folder that another command is using. The workers of a killed one are waited for,
    /// up to `patience`, after a call of `on_wait`.
    pub fn lock(&self, patience: Duration, on_wait: impl FnOnce()) -> io::Result<Lock> {
        let try_lock = |name: &str| {
            let path = self.0.join(name);
            let file = File::options().read(true).create(true).append(true).open(&path);
            let file = file.map_err(naming(&path))?;
            match try_lock_after_readers(&file) {
                Ok(()) => Ok(Some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                // Some cluster file systems are mounted without locks; a run must still be
                // possible.
                Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {
                    Ok(Some(file))
                }
                Err(TryLockError::Error(error)) => Err(naming(&path)(error)),
            }
        };
        let busy = |who| io::Error::other(format!("{} is in use by {who}", self.0.display()));
        fs::create_dir_all(&self.0).map_err(naming(&self.0))?;
        let supervisor = try_lock(SUPERVISOR_LOCK)?.ok_or_else(|| busy("another command"))?;
        let (start, mut on_wait) = (Instant::now(), Some(on_wait));
        loop {
            match try_lock(WORKERS_LOCK)? {
                Some(workers) if !self.is_held_by_nodes() => {
                    return Ok(Lock { _supervisor: supervisor, workers });
                }
                _ if start.elapsed() > patience => {
                    return Err(busy("the workers of a command that was killed"));
                }
                _ => on_wait.take().into_iter().for_each(|tell| tell()),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// For the workers of a node other than 0 to inherit. It keeps no other node out.
    pub fn hold_as_node(&self) -> Option<File> {
        let mut options = File::options();
        let file = options.read(true).create(true).append(true).open(self.0.join(NODES_LOCK));
        file.ok().filter(|file| file.lock_shared().is_ok())
    }

    pub fn is_held_by_nodes(&self) -> bool {
        let file = File::options().append(true).open(self.0.join(NODES_LOCK));
        file.as_ref().is_ok_and(is_taken)
    }

    /// Takes away what a refused command made below `existing`; whatever else is there stays.
    pub fn remove_unused(&self, existing: &Path) {
        let is_log = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|name| {
                let rank = name.strip_prefix("rank-").and_then(|rest| rest.strip_suffix(".log"));
                rank.is_some_and(|rank| rank.parse::<u32>().is_ok()) || name == "observer.log"
            })
        };
        let logs = fs::read_dir(self.logs())
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_log)
            .map(|entry| entry.path());
        let locks =
            [SUPERVISOR_LOCK, WORKERS_LOCK, NODES_LOCK, SAVING_LOCK].map(|name| self.0.join(name));
        let own = [self.experiment(), self.location(), self.metrics(), self.id()];
        logs.chain(own).chain(locks).for_each(|path| drop(fs::remove_file(path)));
        let _ = fs::remove_dir(self.logs());
        for folder in self.0.ancestors().take_while(|folder| *folder != existing) {
            let _ = fs::remove_dir(folder);
        }
    }
}
