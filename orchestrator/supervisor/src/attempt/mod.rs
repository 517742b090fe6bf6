//! One attempt at a job. A single dispatcher owns its state; messages, exits, signals and the clock
//! all reach it through one channel.

mod child;
mod decide;
mod dispatch;
mod files;
mod launch;
mod media;
mod nodes;
mod observers;
mod relay;
mod rescue;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use child::Child;
pub use decide::interrupt_failure;
use launch::Launcher;
pub use launch::Posting;
use observers::Observer;
use orchestrator_config::experiment::Refusal;
use orchestrator_protocol::message::{FromChild, Plan, Summary};
use orchestrator_protocol::status::{Cell, SharedStatus};
use orchestrator_store::metrics_log::{LogPosition, MetricsLog};
use orchestrator_store::result::Timing;
use orchestrator_vocabulary::Failure;

pub use self::relay::relay;
use crate::cluster::Event;
use crate::session::Session;
use crate::{Report, Supervisor, Update};

const TICK: Duration = Duration::from_millis(100);

pub enum Input {
    Message(Who, FromChild),
    Exited(Who, orchestrator_os::Ending),
    Signal(i32),
    /// From the supervisor with this number.
    Node(u32, Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Rank(u32),
    Rescuer,
    Observer(usize),
}

pub struct Brief<'a> {
    pub session: &'a Session<'a>,
    pub posting: Posting<'a>,
    pub journal: LogPosition,
    /// How many each node has.
    pub ranks: &'a [u32],
}

pub enum Ending {
    Finished(Box<Summary>),
    Failed(Box<Report>),
}

/// An attempt goes through these in order, and may skip any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Workers are loading.
    Starting,
    /// Background handlers are being constructed.
    Observing,
    Running,
    /// The ranks are finishing the step in progress.
    Interrupting,
    /// The ranks are saying what they can save.
    Halting,
    Saving(Who),
    /// Handlers are winding up, and the processes exit.
    Leaving,
}

struct Rank {
    child: Child,
    node: u32,
    /// Of its data, once it is ready.
    fingerprints: Option<BTreeMap<String, String>>,
    has_finished: bool,
    /// Once it has halted: the commit that it can save, if any.
    answer: Option<Option<u64>>,
}

/// The first thing that went wrong.
struct Trouble {
    failure: Failure,
    backtrace: String,
    /// It follows from something that happened to another rank, which takes its place once known.
    is_echo: bool,
}

struct Attempt<'a, 'b> {
    supervisor: &'a mut Supervisor<'b>,
    brief: &'a Brief<'a>,
    launcher: Launcher<'a>,
    /// Of the whole run.
    ranks: Vec<Rank>,
    /// The slots of other nodes' ranks.
    mirror: Option<SharedStatus>,
    rescuer: Option<Child>,
    rescues: u32,
    observers: Vec<Observer>,
    stage: Stage,
    /// How long this stage has gone without progress. It counts ticks, so that a job that was
    /// suspended as a whole doesn't wake up to a timeout.
    waited: Duration,
    beats: Vec<u64>,
    plan: Option<Plan>,
    journal: Option<MetricsLog>,
    acknowledged: u64,
    media: media::MediaFile,
    mapped: files::Mapped,
    summary: Option<Box<Summary>>,
    trouble: Option<Trouble>,
    refusal: Option<Refusal>,
    save_error: Option<String>,
    first_sigint: Option<Instant>,
    /// A signal that came after another cause.
    late_signal: Option<i32>,
}

/// Returns once every process of the attempt is reaped.
pub fn run(
    supervisor: &mut Supervisor,
    brief: &Brief,
    listener: Option<TcpListener>,
    timing: &mut Timing,
    plan: &mut Option<Plan>,
) -> Result<Ending, Refusal> {
    let launcher = Launcher::new(&brief.posting, supervisor).map_err(unstartable)?;
    let rank =
        |node, child| Rank { child, node, fingerprints: None, has_finished: false, answer: None };
    let own = launcher.workers(listener).map_err(unstartable)?;
    let mut ranks: Vec<_> = own.into_iter().map(|child| rank(0, child)).collect();
    for (link, count) in (1..).map_while(|node| supervisor.role.link(node)).zip(&brief.ranks[1..]) {
        let first = ranks.len() as u32;
        let remote = |number| Child::remote(link, brief.posting.berth.attempt, number);
        ranks.extend((first..first + count).map(|number| rank(link.node, remote(number))));
    }
    let others = ranks.len() as u32 - brief.ranks[0];
    let mirror =
        (others > 0).then(|| SharedStatus::create(others)).transpose().map_err(unstartable)?;
    let mut attempt = Attempt {
        supervisor,
        brief,
        launcher,
        ranks,
        mirror: mirror.map(|(board, _)| board),
        rescuer: None,
        rescues: 0,
        observers: Vec::new(),
        stage: Stage::Starting,
        waited: Duration::ZERO,
        beats: Vec::new(),
        plan: None,
        journal: None,
        acknowledged: 0,
        media: media::MediaFile::of(&brief.session.run_dir),
        mapped: files::Mapped::of(&brief.posting),
        summary: None,
        trouble: None,
        refusal: None,
        save_error: None,
        first_sigint: None,
        late_signal: None,
    };
    let mut last_tick = Instant::now();
    while attempt.stage != Stage::Leaving || attempt.children().any(|child| child.is_alive) {
        if let Ok(input) =
            attempt.supervisor.inputs.recv_timeout(TICK.saturating_sub(last_tick.elapsed()))
        {
            attempt.handle(input);
        }
        if last_tick.elapsed() >= TICK {
            attempt.tick(last_tick.elapsed().min(2 * TICK));
            last_tick = Instant::now();
        }
    }

    let slot = attempt.launcher.board.slot(0);
    timing.train_s += slot.get(Cell::TrainNanos) as f64 / 1e9;
    timing.snapshot_s += slot.get(Cell::SnapshotNanos) as f64 / 1e9;
    timing.snapshots += slot.get(Cell::Snapshots);
    *plan = attempt.plan.take().or(plan.take());
    attempt.conclude()
}

fn unstartable(error: io::Error) -> Refusal {
    Refusal::new(format!("can't start the workers: {error}"))
}

impl Attempt<'_, '_> {
    fn children(&self) -> impl Iterator<Item = &Child> {
        let observers = self.observers.iter().map(|observer| &observer.child);
        self.ranks.iter().map(|rank| &rank.child).chain(&self.rescuer).chain(observers)
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.waited) = (stage, Duration::ZERO);
    }

    fn conclude(mut self) -> Result<Ending, Refusal> {
        if let Some(signal) = self.late_signal {
            let _ = self.supervisor.sender.send(Input::Signal(signal));
        }
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        for file in self.mapped.rewritten() {
            self.supervisor.tell(Update::Warning(format!(
                "{} was rewritten during the run; if it is an array or a library, which are read \
                 in place, the results can't be trusted",
                file.display()
            )));
        }
        // Whatever else went wrong probably followed from this, and nothing else says where to look.
        if let Some(lost) = self.lost_folder() {
            self.restore_folder();
            let trouble =
                Trouble { failure: lost.clone(), backtrace: String::new(), is_echo: false };
            let failure = &mut self.trouble.get_or_insert(trouble).failure;
            if failure.message != lost.message {
                failure.message = format!("{} ({})", lost.message, failure.message);
            }
        }
        let Some(Trouble { mut failure, backtrace, .. }) = self.trouble else {
            return Ok(Ending::Finished(self.summary.unwrap_or_default()));
        };
        let run_dir = self.brief.session.folder();
        run_dir.checkpoints().tidy();
        failure.saved_step =
            run_dir.checkpoints().newest_manifest().map(|manifest| manifest.progress.position.step);
        let child = failure.rank.map(|rank| &self.ranks[rank as usize].child);
        let log = child.and_then(Child::log);
        Ok(Ending::Failed(Box::new(Report {
            failure,
            backtrace,
            log_node: log.as_ref().and_then(|(_, node)| *node),
            log: log.map(|(path, _)| path),
            log_tail: child.map(Child::log_tail).unwrap_or_default(),
            save_error: self.save_error,
            run_dir: self.brief.posting.trains().then(|| run_dir.path().to_owned()),
        })))
    }
}
