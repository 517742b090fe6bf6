//! One rank of a run: the loop's thread, and the control thread that answers the supervisor. The
//! program that hosts it hands it a channel and its parts, and keeps the signals and the exit.

mod control;
mod gpus;
mod link;
mod shutdown;

use std::convert::Infallible;
use std::error::Error;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use orchestrator_collectives::{Aborter, Rendezvous};
use orchestrator_config::experiment::Experiment;
use orchestrator_loader::Fault;
use orchestrator_plugin::boundary::LIBTORCH;
use orchestrator_protocol::message::{self, Assignment, Cause, FromChild, Job, Summary, ToChild};
use orchestrator_protocol::status::{Activity, Cell, SharedStatus};
use orchestrator_store::checkpoint::Snapshots;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Phase, Subscription};

use crate::parts::{Parts, Reporter, Result, Stop};
use crate::plugins::Subscribers;
use crate::state::{CommittedState, RunFolder, Saver};
use crate::sync::{DataParallel, Group};
use crate::train::{Footprint, Setup};
use control::Control;
pub use link::Link;

/// Stalls are the supervisor's to notice, since only it can tell whom to blame.
const NEVER: Duration = Duration::from_secs(20 * 24 * 3600);

/// What the worker's threads share.
pub struct Worker {
    pub assignment: Assignment,
    pub experiment: Experiment,
    pub link: Arc<Link>,
    folder: RunFolder,
    snapshots: Option<Snapshots>,
    saver: Saver,
    committed: CommittedState,
    subscribers: OnceLock<Subscribers>,
    /// With it, the control thread ends a collective on the GPU that the loop's thread has begun.
    aborter: OnceLock<Arc<Aborter>>,
    /// Kept for the case that the supervisor isn't there to hear it.
    own_failure: OnceLock<Cause>,
    footprint: OnceLock<Footprint>,
}

/// What only one of the threads uses.
pub struct Inbox {
    messages: Box<dyn Iterator<Item = Result<ToChild, Cause>> + Send>,
    channel: UnixStream,
    peers: Peers,
}

/// How this rank reaches the others, beside torchrun's variables.
struct Peers {
    shared_memory: Option<File>,
    /// Rank 0 serves the store there.
    listener: Option<OwnedFd>,
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T, String> {
    let value = std::env::var(name).ok().and_then(|text| text.parse().ok());
    value.ok_or_else(|| format!("{name} is not set"))
}

impl Worker {
    /// For a process that a supervisor has started, and that is to do nothing else.
    pub fn of_this_process() -> Result<(Self, Inbox), Box<dyn Error>> {
        // Threads inherit the mode, so it comes first. Adam's moments decay into denormals, which are
        // slow.
        orchestrator_torch_ext::set_flush_denormal(true);
        let (worker, inbox) = Self::connect(orchestrator_os::take_channel()?)?;
        let link = worker.link.clone();
        orchestrator_os::on_stop_signal(move |signal| link.signalled(signal))?;
        Ok((worker, inbox))
    }

    /// Reads the assignment, and takes the descriptors that it names. Call it once in a process.
    pub fn connect(channel: UnixStream) -> Result<(Self, Inbox), Box<dyn Error>> {
        static IS_FIRST: OnceLock<()> = OnceLock::new();
        IS_FIRST.set(()).map_err(|()| "a process can have only one worker")?;
        let mut messages = Box::new(message::receive(channel.try_clone()?));
        let Some(Ok(ToChild::Assign(assignment))) = messages.next() else {
            return Err("it got no assignment".into());
        };
        // SAFETY: this is the process's only worker, and it takes each inherited descriptor once.
        #[allow(unsafe_code)]
        let file = |fd| unsafe { orchestrator_os::adopt_fd(fd) }.map(File::from);
        let (inherited, experiment) =
            (&assignment.inherited, Experiment::from_toml(&assignment.experiment)?);
        let status =
            SharedStatus::open(&file(inherited.status.ok_or("it got no shared status")?)?)?;
        let snapshots = inherited
            .snapshots
            .map(|[a, b, c]| io::Result::Ok(Snapshots([file(a)?, file(b)?, file(c)?])));
        let peers = Peers {
            shared_memory: inherited.shared_memory.map(file).transpose()?,
            listener: inherited.listener.map(file).transpose()?.map(OwnedFd::from),
        };
        let worker = Self {
            link: Arc::new(Link::new(
                channel.try_clone()?,
                status,
                variable("RANK")?,
                assignment.rank.slot,
            )),
            folder: RunFolder {
                at_start: RunDir::at(&assignment.run_dir)?,
                lock: inherited.lock.map(file).transpose()?,
                experiment: assignment.experiment.clone(),
                keep: experiment.checkpoint.keep,
            },
            snapshots: snapshots.transpose()?,
            saver: Saver::default(),
            committed: CommittedState::default(),
            subscribers: OnceLock::new(),
            aborter: OnceLock::new(),
            own_failure: OnceLock::new(),
            footprint: OnceLock::new(),
            experiment,
            assignment: *assignment,
        };
        Ok((worker, Inbox { messages, channel, peers }))
    }

    /// Runs the loop on this thread. It returns only if it can't start: the loop may be stuck for
    /// good, so in the end another thread calls `exit`.
    pub fn run(
        &self,
        inbox: Inbox,
        parts: &dyn Parts,
        exit: fn(i32) -> !,
    ) -> Result<Infallible, Box<dyn Error>> {
        let (Inbox { messages, channel, peers }, (go, wait_for_go)) = (inbox, mpsc::channel());
        let messages =
            messages.filter_map(|message| message.map_err(|cause| self.fail(cause)).ok());
        let control = Control { worker: self, parts, exit };
        tch::set_num_threads(self.assignment.threads as i32);
        thread::scope(|scope| {
            let named = |name: &str| thread::Builder::new().name(name.into());
            named("control").spawn_scoped(scope, move || control.serve(messages, &go))?;
            let watchdog = named("watchdog").spawn_scoped(scope, move || control.watch(&channel));
            let saver = self.own_snapshots().map(|snapshots| {
                let serve = || self.saver.serve(snapshots, &self.folder, &*self.link);
                named("saver").spawn_scoped(scope, serve)
            });
            if let Some(error) = watchdog.err().or(saver.and_then(Result::err)) {
                self.fail_with(error.into());
            } else if !matches!(self.assignment.job, Job::Rescue(_)) {
                // tch turns libtorch's exceptions, running out of memory among them, into panics.
                match panic::catch_unwind(AssertUnwindSafe(|| {
                    self.work(parts, peers, &wait_for_go)
                })) {
                    Ok(Ok(summary)) => self.link.send(FromChild::Finished(Box::new(summary))),
                    Ok(Err(stop)) => self.fail_with(parts.explain(stop)),
                    Err(payload) => self.fail_with(Stop::error(Fault::panic_message(&*payload))),
                }
            }
            self.committed.loop_has_ended();
            loop {
                thread::park();
            }
        })
    }

    fn work(
        &self,
        parts: &dyn Parts,
        peers: Peers,
        go: &mpsc::Receiver<Vec<Subscription>>,
    ) -> Result<Summary> {
        let Self { assignment, experiment, folder, committed, subscribers, .. } = self;
        let (reporter, placement) = (&*self.link, &assignment.placement);
        orchestrator_loader::check_libtorch(LIBTORCH)?;
        if experiment.training.shards.is_some() {
            orchestrator_torch_ext::prefer_deterministic()?;
        }
        gpus::start(&placement.gpus, &experiment.launch, self.link.clone())?;
        let host: String = variable("MASTER_ADDR")?;
        let rendezvous = Rendezvous {
            host: &host,
            port: variable("MASTER_PORT")?,
            listener: peers.listener,
            prefix: &assignment.rank.prefix,
            rank: reporter.rank(),
            world_size: variable("WORLD_SIZE")?,
            address: &assignment.rank.address,
            timeout: NEVER,
        };
        // Never dropped: closing a rank's sockets would fail the others before the cause is known.
        let memory = ManuallyDrop::new(peers.shared_memory);
        let shards = experiment.training.shards;
        let group =
            Group::join(rendezvous, memory.as_ref(), placement, shards, reporter, committed)?;
        group.aborter().into_iter().for_each(|aborter| drop(self.aborter.set(aborter.into())));
        let sync = &*ManuallyDrop::new(DataParallel::new(group, experiment.launch.bucket_mb));
        reporter.status().set(Cell::Activity, Activity::Working as u64);

        let setup = Setup {
            experiment,
            assignment,
            parts,
            sync,
            reporter,
            folder,
            snapshots: self.own_snapshots(),
            saver: &self.saver,
            committed,
            subscribers,
        };
        let (trainer, plan) = setup.start()?;
        let _ = self.footprint.set(trainer.footprint);
        // Nor is this: freeing tensors can fail after a GPU's fault.
        let mut trainer = ManuallyDrop::new(trainer);
        reporter.send(FromChild::Ready(Box::new(plan)));
        trainer.run(&assignment.job, go.recv().map_err(|_| Stop::Interrupted)?)
    }

    /// The other ranks only read them.
    fn own_snapshots(&self) -> Option<&Snapshots> {
        self.snapshots.as_ref().filter(|_| self.assignment.rank.slot == 0)
    }

    fn fail_with(&self, stop: Stop) {
        match stop {
            Stop::Interrupted => self.link.send(FromChild::Stopped),
            Stop::Failed(cause) => self.fail(*cause),
            Stop::FailedElsewhere => {}
        }
    }

    /// After running out of a GPU's memory.
    fn advice(&self, failure: &str) -> Option<String> {
        let room = gpus::room_after(failure, *self.assignment.placement.gpus.first()?)?;
        let phase = Phase::from_code(self.link.status().get(Cell::Phase) as u32)?;
        let (training, ranks) = (&self.experiment.training, variable("WORLD_SIZE").ok()?);
        self.footprint.get()?.advice(room, phase, training, ranks)
    }

    fn fail(&self, mut cause: Cause) {
        if let Some(advice) = self.advice(&cause.message) {
            cause.message = format!("{}\n{advice}", cause.message.trim_end());
        }
        // Before the start, the supervisor shows the cause, and below it what plugins logged.
        if self.committed.is_filled() {
            self.link.log(format!("error {}\n{}", cause.message, cause.backtrace).trim_end());
        }
        let _ = self.own_failure.set(cause.clone());
        self.link.send(FromChild::Failed(cause));
    }
}
