//! Several supervisors as one. Node 0, the head, makes every decision and has the run's folder; the
//! others start their ranks and pass messages on. They need no shared disk.

mod agent;
mod agreement;
mod checkpoints;
mod crew;
mod door;
mod follower;
mod head;
mod layout;
mod link;
mod lodging;
mod protocol;
mod transfer;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use checkpoints::{give, take_newest};
use follower::Follower;
use head::Head;
pub use layout::{Endpoint, Flags, Layout};
pub(crate) use link::Link;
use link::Wiring;
use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_store::result::RunResult;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::Failure;
pub(crate) use protocol::{Berth, Event, Message};
use protocol::{Hello, VERSION};

use crate::session::status_after;
use crate::{Outcome, Report, Supervisor, Update};

/// How often a wait looks for signals and deadlines.
const POLL: Duration = Duration::from_millis(25);

/// How to meet the other nodes, and what for.
pub struct Meeting<'a> {
    pub layout: Layout,
    /// All nodes must name the same.
    pub command: &'a str,
    /// The run folder that the command may take its experiment from.
    pub run: Option<&'a Path>,
    pub join_timeout: Duration,
    pub node_timeout: Duration,
}

#[derive(Default)]
pub(crate) enum Role {
    #[default]
    Alone,
    Head(Head),
    Follower(Follower),
}

/// Why an attempt can't start.
pub(crate) enum Setback {
    Refused(Box<Refusal>),
    Failed(Box<Failure>),
}

impl Supervisor<'_> {
    /// Waits for the other nodes. [`part`](Self::part) must follow, whatever the outcome.
    pub fn join(&mut self, meeting: Meeting) -> Result<(), Box<Outcome>> {
        let Meeting { layout, command, run, join_timeout, node_timeout } = meeting;
        self.layout = layout.clone();
        if layout.nodes == 1 {
            return Ok(());
        }
        let hello = Hello {
            orchestrator: VERSION.to_owned(),
            job: layout.job.clone(),
            command: command.to_owned(),
            node: layout.node,
            nodes: layout.nodes,
            instance: random(),
        };
        let wiring = Wiring {
            inputs: self.sender.clone(),
            signal: self.signal.clone(),
            timeout: node_timeout,
        };
        let terms = Terms { layout, hello, wiring, join_timeout };
        let met = match self.layout.node {
            0 => Head::open(terms, run).and_then(|mut head| {
                let gathered = head.gather(&mut *self.listener);
                self.role = Role::Head(head);
                gathered
            }),
            _ => Follower::join(terms, &mut *self.listener)
                .map(|follower| self.role = Role::Follower(follower)),
        };
        met.map_err(|setback| Box::new(self.set_back(setback)))
    }

    /// Gives every node the outcome of node 0. The others return once that one's supervisor is
    /// dropped or its process ends, since a launcher kills all tasks when the first has failed.
    pub fn part(&mut self, outcome: Outcome) -> Outcome {
        match &self.role {
            Role::Alone => outcome,
            Role::Head(head) => {
                head.dismiss(&outcome.result);
                outcome
            }
            Role::Follower(follower) => follower.part(outcome, &mut *self.listener),
        }
    }

    /// Whether it is another node's part to print the result.
    pub fn is_follower(&self) -> bool {
        self.layout.node > 0
    }

    /// Whether `subject` is a run's folder, here or on node 0.
    pub fn is_run(&self, subject: &Path) -> bool {
        subject.is_dir() || (!subject.exists() && self.heads_experiment().is_some())
    }

    /// The experiment of the run in `folder`. A node that lacks the folder gets node 0's.
    pub fn open_run(&self, folder: &Path) -> Result<Source, Refusal> {
        let run_dir = RunDir::at(folder).map_err(Refusal::because)?;
        match self.heads_experiment() {
            Some(text) if !(run_dir.holds_run() && run_dir.experiment().exists()) => {
                Source::from_text(&run_dir.experiment(), text.to_owned())
            }
            _ => Self::source_of_run(folder),
        }
    }

    fn heads_experiment(&self) -> Option<&str> {
        match &self.role {
            Role::Follower(follower) => follower.heads_experiment.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn set_back(&mut self, setback: Setback) -> Outcome {
        let failure = match setback {
            Setback::Refused(refusal) => return (*refusal).into(),
            Setback::Failed(failure) => *failure,
        };
        self.tell(Update::Failed(&Report::bare(failure.clone())));
        let mut result = RunResult::new(status_after(&failure));
        result.failure = Some(failure);
        Outcome { result, refusal: None, plan: None }
    }
}

impl Role {
    pub fn link(&self, node: u32) -> Option<&Link> {
        match self {
            Self::Head(head) => head.links().find(|link| link.node == node),
            _ => None,
        }
    }
}

/// What a node meets the others with, the first time and after a loss.
struct Terms {
    layout: Layout,
    hello: Hello,
    wiring: Wiring,
    join_timeout: Duration,
}

impl Terms {
    fn signal(&self) -> Option<i32> {
        let signal = self.wiring.signal.load(std::sync::atomic::Ordering::SeqCst);
        (signal != 0).then_some(signal)
    }

    fn unless_signalled(&self) -> Result<(), Setback> {
        self.signal().map_or(Ok(()), |signal| Err(crate::attempt::interrupt_failure(signal).into()))
    }
}

impl Setback {
    fn refused(message: impl Into<String>) -> Self {
        Refusal::new(message).into()
    }

    fn because(error: impl std::error::Error) -> Self {
        Refusal::because(error).into()
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused(refusal) => &refusal.message,
            Self::Failed(failure) => &failure.message,
        })
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// From the working directory if it lies within, so that each node finds it in its own.
fn portable(path: &Path) -> PathBuf {
    let within = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    Path::new(".").join(within.unwrap_or(path))
}
