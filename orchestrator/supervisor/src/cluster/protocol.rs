//! What supervisors say to each other. Node 0 asks, and the others answer.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use orchestrator_protocol::message::{FromChild, Job, ToChild};
use orchestrator_protocol::status::SlotCopy;
use orchestrator_store::checkpoint::Manifest;
use orchestrator_store::result::RunResult;
use serde::{Deserialize, Serialize};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// This and [`Greeting`] keep their form for good, so that any two versions can name each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The version.
    pub orchestrator: String,
    pub job: String,
    pub command: String,
    pub node: u32,
    pub nodes: u32,
    /// Tells a node that comes back from a second one with its number.
    pub instance: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    /// With the experiment of the run folder that the command names, for a node that lacks it.
    Welcome(Option<String>),
    Rejected(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// Before each attempt.
    Prepare(Box<Preparation>),
    Prepared(Box<Readiness>),
    /// In place of any answer.
    Refused(String),
    /// The attempt starts from this checkpoint; `path` is as node 0's user would name it.
    Offer {
        path: PathBuf,
        manifest: Box<Manifest>,
    },
    Has(bool),
    /// Read what was offered, unless a node on the same disk has done so meanwhile.
    Take,
    /// Name your newest sound checkpoint, and let it be read.
    Give,
    Holds(Option<Box<Manifest>>),
    Read {
        name: String,
        offset: u64,
    },
    /// Empty at the file's end. It travels as it is, and not as JSON.
    #[serde(skip)]
    Chunk(Vec<u8>),
    /// Ends a series of reads.
    Done,
    Start(Box<Start>),
    /// The attempt won't start, if it hasn't: the nodes are about to change.
    Cancel,
    Event(Event),
    End(Box<RunResult>),
    Bye,
}

/// What goes to a dispatcher, whatever it is doing.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// `None` is to kill it. An order may cross the rank's exit, and so outlive its attempt.
    Order {
        attempt: u64,
        rank: u32,
        message: Option<ToChild>,
    },
    Status(Vec<(u32, SlotCopy)>),
    LogTail {
        rank: u32,
        path: PathBuf,
        tail: String,
    },
    Message {
        rank: u32,
        message: FromChild,
    },
    Exited {
        rank: u32,
        code: Option<i32>,
        signal: Option<i32>,
        peak_memory_bytes: u64,
    },
    Signalled(i32),
    /// The link's last event.
    #[serde(skip)]
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preparation {
    /// As node 0 read it, and as the command has it run.
    pub as_read: String,
    pub to_run: String,
    pub trains: bool,
    /// As node 0's user would name it.
    pub folder: PathBuf,
    /// A file that is in that folder now, and shows who shares it.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Readiness {
    pub ranks: u32,
    pub cores: u32,
    /// What all nodes must have alike, by the name that a refusal gives it.
    pub properties: BTreeMap<String, String>,
    /// From one node of each disk that node 0 doesn't see.
    pub local_run: Option<LocalRun>,
}

/// Checkpoints in a node's own run folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalRun {
    pub folder: PathBuf,
    pub run_id: Option<String>,
    pub commit: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub job: Job,
    pub assignment: NodeAssignment,
    pub run_id: String,
    /// Whether node 0 would wait for this node to come back.
    pub may_restart: bool,
}

/// A node's place in one attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeAssignment {
    pub attempt: u64,
    pub first_rank: u32,
    pub world_size: u32,
    pub threads: u32,
    /// Of c10d's store.
    pub host: String,
    pub port: u16,
    /// Where the other ranks reach this node's.
    pub address: IpAddr,
}

pub fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// From the working directory if it lies within, so that each node finds it in its own.
pub fn portable(path: &Path) -> PathBuf {
    let within = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    Path::new(".").join(within.unwrap_or(path))
}
