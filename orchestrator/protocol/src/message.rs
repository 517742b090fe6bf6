//! What the supervisor and its children say to each other: one JSON value a line, over a socket.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orchestrator_vocabulary::media::MediaRecord;
use orchestrator_vocabulary::{
    EventKind, Failure, FailureKind, Goal, Invalid, Phase, RunContext, SampleId, Subscription,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use orchestrator_config::experiment::Change;
use orchestrator_store::checkpoint::Origin;
use orchestrator_store::metrics_log::Record;
use orchestrator_store::number::Metrics;
use orchestrator_store::result::StopReason;

pub fn send(mut channel: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line)
}

/// Ends when the sender is gone, even in the middle of a line. A whole line that is no message is
/// an error.
pub fn receive<T: DeserializeOwned>(channel: impl Read) -> impl Iterator<Item = Result<T, Cause>> {
    let mut reader = BufReader::new(channel);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).ok().filter(|_| line.ends_with(b"\n"))?;
        Some(serde_json::from_slice(&line).map_err(|error| {
            let message = format!("a message between the run's processes can't be read: {error}");
            Cause::new(FailureKind::Error, message)
        }))
    })
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToChild {
    /// The first message.
    Assign(Box<Assignment>),
    /// Everyone is ready. Rank 0 is to send a [`Notice`] of the events that these ask for.
    Go { watched: Vec<Subscription> },
    /// `metrics.jsonl` holds this many records.
    Written(u64),
    /// Agree on a step, and stop there.
    Interrupt,
    /// Freeze your state, at this commit if you can still reach it.
    Halt { at: u64 },
    /// Save your state, or the snapshot; then fire `exception` and `run_end`, and exit.
    Save { failure: Failure, from_snapshot: bool },
    /// Fire `run_end` if you haven't, and exit.
    Leave { failure: Option<Failure> },
    /// Node 0 is lost, for this reason: pick who saves among yourselves.
    Abandoned(Failure),
    /// To an observer.
    Notice(Arc<Notice>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromChild {
    Ready(Box<Plan>),
    /// An observer's handler is constructed.
    Watching(Vec<Subscription>),
    Record {
        number: u64,
        record: Arc<Record>,
    },
    Notice(Arc<Notice>),
    Log {
        level: u32,
        text: String,
    },
    /// A checkpoint was saved in the ordinary course of things.
    Checkpointed,
    Signalled(i32),
    /// The loop has stopped, as [`ToChild::Interrupt`] asked.
    Stopped,
    Failed(Cause),
    /// The commit that it can save, if any.
    Halted(Option<u64>),
    /// The answer to [`ToChild::Save`].
    Saved(Result<(), String>),
    Finished(Box<Summary>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Job,
    /// Resolved, as TOML.
    pub experiment: String,
    pub run_dir: PathBuf,
    /// Each plugin's library, by the dotted key of its table.
    pub libraries: BTreeMap<String, PathBuf>,
    /// What to load in place of `model.path`.
    pub model_file: Option<PathBuf>,
    /// For [`Origin::digests`].
    pub digests: BTreeMap<String, String>,
    pub threads: u32,
    pub placement: Placement,
    pub rank: RankSetup,
    pub inherited: Inherited,
}

/// What a worker must know of its place beside torchrun's variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankSetup {
    /// In its supervisor's shared status.
    pub slot: u32,
    pub has_other_nodes: bool,
    /// Where the other ranks reach it.
    pub address: String,
    /// Sets this attempt's keys apart in a store that outlives it.
    pub prefix: String,
}

/// Where a worker computes. The default is the CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// As CUDA numbers them in that worker.
    pub gpus: Vec<u32>,
    /// Its own `CUDA_VISIBLE_DEVICES`, where it can't have the supervisor's.
    pub visible: Option<String>,
    pub nccl: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// `spent` is how much of `max_time` earlier attempts have used.
    Train {
        resume: Option<Resume>,
        spent: Duration,
        /// Whether a few steps are to be traced.
        profile: bool,
    },
    Check {
        readers: Readers,
    },
    Evaluate {
        split: String,
        checkpoint: Option<PathBuf>,
    },
    /// Evaluate a split, and leave every sample's row in the file `rows`.
    Predict {
        split: String,
        checkpoint: Option<PathBuf>,
        rows: PathBuf,
    },
    /// Train up to `step`, which was made with `origin`, and describe it in the file `findings`.
    Replay {
        resume: Option<Resume>,
        step: u64,
        origin: Box<Origin>,
        findings: PathBuf,
    },
    /// Wait to be told to save the snapshot.
    Rescue(Box<RunContext>),
    /// Host the background handler with this dotted key.
    Observe {
        key: String,
        run_context: Box<RunContext>,
    },
}

/// How files are read and hashed. An old sweep's fingerprints were taken in an earlier way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readers {
    Current,
    /// With all corrections, but hashing images as they are decoded.
    HashingPixels,
    FirstRelease,
}

impl Job {
    /// The checkpoint whose training it continues.
    pub fn resume(&self) -> Option<&Resume> {
        match self {
            Self::Train { resume, .. } | Self::Replay { resume, .. } => resume.as_ref(),
            _ => None,
        }
    }
    /// The checkpoint that it starts from.
    pub fn checkpoint_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Train { resume, .. } => resume.as_mut().map(|resume| &mut resume.checkpoint),
            Self::Evaluate { checkpoint, .. } | Self::Predict { checkpoint, .. } => {
                checkpoint.as_mut()
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    /// Already verified.
    pub checkpoint: PathBuf,
    pub changes: Vec<Change>,
}

/// Descriptors that the child finds open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inherited {
    pub status: Option<RawFd>,
    pub snapshots: Option<[RawFd; 3]>,
    pub lock: Option<RawFd>,
    /// For rank 0: the bound socket of the store where the ranks meet.
    pub listener: Option<RawFd>,
    /// An empty memory file that all ranks share, and reduce through.
    pub shared_memory: Option<RawFd>,
}

impl Inherited {
    pub fn all(&self) -> Vec<RawFd> {
        [self.status, self.lock, self.listener, self.shared_memory]
            .into_iter()
            .flatten()
            .chain(self.snapshots.into_iter().flatten())
            .collect()
    }
}

/// What a worker found once it had loaded everything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub run_context: RunContext,
    pub goal: Goal,
    /// Each split's number of samples.
    pub splits: BTreeMap<String, u64>,
    /// A hash of each split's samples.
    pub fingerprints: BTreeMap<String, String>,
    pub digests: BTreeMap<String, String>,
    pub held_out: BTreeMap<String, Vec<SampleId>>,
    pub parameters: Vec<ParameterPlan>,
    pub losses: Vec<String>,
    /// The dotted keys of the handlers that an observer is to host.
    pub background: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParameterPlan {
    pub name: String,
    pub shape: Vec<i64>,
    /// None means frozen.
    pub optimizers: Vec<String>,
}

/// Why a worker can't go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: FailureKind,
    pub message: String,
    /// The experiment's key at fault, if one is.
    pub key: Option<String>,
    /// The rank at fault, where that isn't the sender.
    pub rank: Option<u32>,
    pub backtrace: String,
    /// It only follows from what happened to another rank.
    pub is_echo: bool,
}

impl Cause {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            key: None,
            rank: None,
            backtrace: String::new(),
            is_echo: false,
        }
    }
}

impl From<Invalid> for Cause {
    fn from(invalid: Invalid) -> Self {
        Self { key: Some(invalid.key), ..Self::new(FailureKind::Error, invalid.message) }
    }
}

/// An event as plain data, for background handlers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub event: EventKind,
    pub phase: Option<Phase>,
    pub epoch: u64,
    pub step: u64,
    pub count: u64,
    pub metrics: Metrics,
    pub learning_rates: BTreeMap<String, f64>,
    pub checkpoint: Option<PathBuf>,
    pub failure: Option<Failure>,
    pub media: Option<MediaRecord>,
}

/// How many notices may wait for a background handler before some are dropped.
const BACKLOG: usize = 4096;
/// Large media are dropped sooner, so that those that wait take about this much at most.
const BACKLOG_BYTES: usize = 256 << 20;

impl Notice {
    /// Whether to drop it when `waiting` others are ahead. Steps and media come faster than a slow
    /// handler can take them; the events of a run's life never do.
    pub fn is_too_much(&self, waiting: usize) -> bool {
        let bytes = self.media.as_ref().map_or(0, |record| record.media.bytes());
        matches!(self.event, EventKind::StepEnd | EventKind::MediaRecorded)
            && (waiting >= BACKLOG || waiting * bytes >= BACKLOG_BYTES)
    }

    pub fn bare(event: EventKind, epoch: u64, step: u64) -> Self {
        Self {
            event,
            phase: None,
            epoch,
            step,
            count: 0,
            metrics: Metrics::new(),
            learning_rates: BTreeMap::new(),
            checkpoint: None,
            failure: None,
            media: None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub stop_reason: Option<StopReason>,
    pub epochs: u64,
    pub steps: u64,
    pub metrics: BTreeMap<String, Metrics>,
    /// The best checkpoint's step and value.
    pub best: Option<(u64, f64)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_bad_line_is_an_error_and_a_cut_one_is_a_hang_up() {
        let heard: Vec<_> = receive::<u32>(&b"1\nnonsense\n\xff\n2\n3"[..]).collect();
        assert_eq!(
            Vec::from_iter(heard.iter().map(|each| each.clone().ok())),
            [Some(1), None, None, Some(2)]
        );
        assert!(heard[1].clone().unwrap_err().message.contains("can't be read"));
    }
}
