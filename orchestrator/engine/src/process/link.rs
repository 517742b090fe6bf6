//! What the worker's threads share.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};

use orchestrator_abi::level;
use orchestrator_config::experiment::Experiment;
use orchestrator_os::adopt_fd;
use orchestrator_protocol::message::{self, Assignment, Cause, FromChild};
use orchestrator_protocol::status::{Activity, Cell, SharedStatus, Slot};
use orchestrator_store::checkpoint::{Contents, Occasion, Snapshots};
use orchestrator_store::run_dir::RunDir;

use crate::plugins::Subscribers;
use crate::state::Vault;

pub struct Worker {
    pub assignment: Assignment,
    pub experiment: Experiment,
    run_dir: RunDir,
    pub rank: u32,
    /// Among its supervisor's ranks, which need not be all of the machine's.
    pub local_rank: u32,
    pub world_size: u32,
    pub board: SharedStatus,
    pub snapshots: Option<Snapshots>,
    /// Where the ranks of one machine reduce.
    pub exchange: Option<File>,
    /// For rank 0, until it serves the store there.
    pub listener: Mutex<Option<OwnedFd>>,
    pub vault: Vault,
    pub subscribers: OnceLock<Subscribers>,
    /// How many records `metrics.jsonl` is known to hold.
    pub written: AtomicU64,
    /// Kept for the case that the supervisor isn't there to hear it.
    pub own_failure: OnceLock<Cause>,
    channel: Mutex<UnixStream>,
    interrupted: AtomicBool,
    signal: AtomicI32,
    lock: Option<File>,
}

impl Worker {
    pub fn new(channel: UnixStream, assignment: Assignment) -> Result<Self, Box<dyn Error>> {
        let variable = |name: &str| {
            let number = std::env::var(name).ok().and_then(|text| text.parse().ok());
            number.ok_or_else(|| format!("{name} is not set"))
        };
        // SAFETY: a process has one worker, which takes each inherited descriptor once, here.
        #[allow(unsafe_code)]
        let file = |fd| unsafe { adopt_fd(fd) }.map(File::from);
        let inherited = &assignment.inherited;
        let snapshots = inherited
            .snapshots
            .map(|[first, second]| io::Result::Ok(Snapshots([file(first)?, file(second)?])));
        Ok(Self {
            experiment: Experiment::from_toml(&assignment.experiment)?,
            run_dir: RunDir::at(&assignment.run_dir)?,
            rank: variable("RANK")?,
            local_rank: assignment.rank.slot,
            world_size: variable("WORLD_SIZE")?,
            board: SharedStatus::open(&file(inherited.status.ok_or("it got no board")?)?)?,
            snapshots: snapshots.transpose()?,
            vault: Vault::default(),
            subscribers: OnceLock::new(),
            written: AtomicU64::new(0),
            own_failure: OnceLock::new(),
            channel: Mutex::new(channel),
            interrupted: AtomicBool::new(false),
            signal: AtomicI32::new(0),
            lock: inherited.lock.map(file).transpose()?,
            exchange: inherited.shared_memory.map(file).transpose()?,
            listener: Mutex::new(inherited.listener.map(file).transpose()?.map(OwnedFd::from)),
            assignment,
        })
    }

    /// It may be moved or deleted at any time, so don't keep the answer.
    pub fn run_dir(&self) -> RunDir {
        self.run_dir.held_with(self.lock.as_ref())
    }

    pub fn slot(&self) -> Slot<'_> {
        self.board.slot(self.local_rank)
    }

    /// A supervisor that is gone is the guardian's business, so errors are ignored here.
    pub fn send(&self, message: &FromChild) {
        let _ =
            message::send(&*self.channel.lock().unwrap_or_else(PoisonError::into_inner), message);
    }

    /// Writes to this rank's log, which a full disk must not turn into a panic.
    pub fn log(&self, text: &str) {
        let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
    }

    pub fn warn(&self, text: String) {
        self.log(&format!("warn  {text}"));
        self.send(&FromChild::Log { level: level::WARN, text });
    }

    pub fn fail(&self, cause: Cause) {
        // Before the start, the supervisor shows the cause, and below it what plugins logged.
        if self.vault.is_filled() {
            self.log(format!("error {}\n{}", cause.message, cause.backtrace).trim_end());
        }
        let _ = self.own_failure.set(cause.clone());
        self.send(&FromChild::Failed(cause));
    }

    pub fn interrupt(&self, signal: Option<i32>) {
        let _ = self.signal.compare_exchange(0, signal.unwrap_or(0), SeqCst, SeqCst);
        self.interrupted.store(true, SeqCst);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.signal.load(SeqCst)).filter(|signal| *signal != 0)
    }

    /// Gives the newest checkpoint's step.
    pub fn save(&self, contents: &dyn Contents, occasion: Occasion) -> io::Result<u64> {
        let (slot, keep) = (self.slot(), self.experiment.checkpoint.keep);
        // The loop's thread, coming out of a failed collective, may post another activity
        // meanwhile.
        let advance = || {
            slot.set(Cell::Activity, Activity::Saving as u64);
            slot.heartbeat();
        };
        loop {
            let folder = self.run_dir();
            let save = || folder.checkpoints().save(contents, occasion, keep, &advance);
            let saved = slot.during(Activity::Saving, save);
            if folder != self.run_dir() {
                continue;
            }
            // The supervisor would see to it, but may be gone.
            if self.lock.is_some() && !folder.experiment().exists() {
                folder.store_experiment(&self.assignment.experiment)?;
            }
            return saved;
        }
    }
}
