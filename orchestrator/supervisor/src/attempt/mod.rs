//! One attempt at a job. A single dispatcher owns its state; messages, exits, signals and the clock
//! all reach it through one channel.

mod child;
mod decide;
mod dispatch;
mod launch;
mod media;
mod observers;
mod rescue;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use child::Child;
pub use decide::interrupt_failure;
use launch::Launcher;
use observers::Observer;
use orchestrator_core::board::Cell;
use orchestrator_core::experiment::Refusal;
use orchestrator_core::journal::{Journal, JournalFile};
use orchestrator_core::message::{FromChild, Job, Placement, Plan, Summary};
use orchestrator_core::result::Timing;
use orchestrator_vocabulary::Failure;

use crate::installation::Installation;
use crate::session::Session;
use crate::{Report, Supervisor};

const TICK: Duration = Duration::from_millis(100);

pub enum Input {
    Message(Who, FromChild),
    Exited(Who, orchestrator_os::Ending),
    Signal(i32),
    /// Cargo's messages, once it has finished.
    Built(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Rank(u32),
    Rescuer,
    Observer(usize),
}

pub struct Brief<'a> {
    pub session: &'a Session<'a>,
    pub installation: &'a Installation,
    pub libraries: &'a BTreeMap<String, PathBuf>,
    /// By local rank.
    pub placements: &'a [Placement],
    pub job: Job,
    pub journal: Journal,
    pub threads: u32,
    pub world_size: u32,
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
    is_ready: bool,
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
    ranks: Vec<Rank>,
    rescuer: Option<Child>,
    rescues: u32,
    observers: Vec<Observer>,
    stage: Stage,
    /// How long this stage has gone without progress. It counts ticks, so that a job that was
    /// suspended as a whole doesn't wake up to a timeout.
    waited: Duration,
    beats: Vec<u64>,
    plan: Option<Plan>,
    journal: Option<JournalFile>,
    acknowledged: u64,
    media: media::MediaFile,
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
    timing: &mut Timing,
    plan: &mut Option<Plan>,
) -> Result<Ending, Refusal> {
    let unstartable = |error| Refusal::new(format!("can't start the workers: {error}"));
    let launcher = Launcher::new(brief, supervisor.sender.clone()).map_err(unstartable)?;
    let rank = |child| Rank { child, is_ready: false, has_finished: false, answer: None };
    let ranks = launcher.workers().map_err(unstartable)?.into_iter().map(rank).collect();
    let mut attempt = Attempt {
        supervisor,
        brief,
        launcher,
        ranks,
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

impl Attempt<'_, '_> {
    fn children(&self) -> impl Iterator<Item = &Child> {
        let observers = self.observers.iter().map(|observer| &observer.child);
        self.ranks.iter().map(|rank| &rank.child).chain(&self.rescuer).chain(observers)
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.waited) = (stage, Duration::ZERO);
    }

    fn conclude(self) -> Result<Ending, Refusal> {
        if let Some(signal) = self.late_signal {
            let _ = self.supervisor.sender.send(Input::Signal(signal));
        }
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let Some(Trouble { mut failure, backtrace, .. }) = self.trouble else {
            return Ok(Ending::Finished(self.summary.unwrap_or_default()));
        };
        let run_dir = &self.brief.session.run_dir;
        run_dir.checkpoints().tidy();
        failure.saved_step =
            run_dir.checkpoints().newest_manifest().map(|manifest| manifest.progress.position.step);
        let child = failure.rank.map(|rank| &self.ranks[rank as usize].child);
        Ok(Ending::Failed(Box::new(Report {
            failure,
            backtrace,
            log: child.map(|child| child.log.clone()),
            log_tail: child.map(Child::log_tail).unwrap_or_default(),
            save_error: self.save_error,
            run_dir: matches!(self.brief.job, Job::Train { .. }).then(|| run_dir.path().to_owned()),
        })))
    }
}
