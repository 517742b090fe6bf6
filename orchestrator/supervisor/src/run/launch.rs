//! An attempt's processes on this node, and what they are started with.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::Sender;

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_config::options::running::Backend;
use orchestrator_os::memory_file;
use orchestrator_protocol::message::{Assignment, Inherited, Job, RankSetup, ToChild};
use orchestrator_protocol::status::{Cell, SharedStatus};
use orchestrator_store::checkpoint::Snapshots;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::RunContext;

use super::context::Context;
use super::inbox::News;
use super::model_file::ModelFile;
use super::process::Process;
use super::resources::Resources;
use crate::attempt::Who;
use crate::cluster::NodeAssignment;
use crate::devices;

/// How long OpenMP's idle threads spin before they sleep. Its own default, 300,000, makes a run
/// tens of times slower when other processes want the cores.
const SPIN_COUNT: &str = "2000";

/// One supervisor's part in an attempt.
pub struct LaunchSpec<'a> {
    pub experiment: &'a Experiment,
    pub run_dir: &'a RunDir,
    /// For the workers to hold.
    pub lock: Option<&'a File>,
    pub resources: &'a Resources,
    pub job: Job,
    pub assignment: NodeAssignment,
}

impl LaunchSpec<'_> {
    pub fn trains(&self) -> bool {
        matches!(self.job, Job::Train { .. })
    }

    /// Where the run's files go now.
    pub fn folder(&self) -> RunDir {
        self.run_dir.held_with(self.lock)
    }

    pub fn saved_step(&self) -> Option<u64> {
        Some(self.folder().checkpoints().newest_manifest()?.progress.position.step)
    }

    /// This node's.
    pub fn ranks(&self) -> Range<u32> {
        let first = self.assignment.first_rank;
        first..first + self.resources.placements.len() as u32
    }

    pub fn keep_model_in(&self, folder: &RunDir) -> io::Result<()> {
        let file = self.resources.model_file.as_ref().filter(|_| self.trains());
        file.map_or(Ok(()), |file| file.keep_in(folder))
    }
}

pub fn unstartable(error: io::Error) -> Refusal {
    Refusal::new(format!("can't start the workers: {error}"))
}

fn missing(refusal: Refusal) -> io::Error {
    io::Error::other(refusal.message)
}

pub struct Processes<'a> {
    spec: &'a LaunchSpec<'a>,
    inbox: Sender<News>,
    machine: u32,
    started: BTreeMap<Who, Process>,
    pub status: SharedStatus,
    status_file: File,
    pub snapshots: Option<Snapshots>,
}

impl<'a> Processes<'a> {
    /// Starts the ranks. `listener` is for the store, if this node's first rank serves it.
    pub fn start(
        spec: &'a LaunchSpec<'a>,
        context: &Context,
        listener: Option<TcpListener>,
    ) -> io::Result<Self> {
        let LaunchSpec { experiment, resources, assignment, job, .. } = spec;
        let (launch, count) = (&experiment.launch, resources.placements.len() as u32);
        let (status, status_file) = SharedStatus::create(count)?;
        let region = || memory_file("orchestrator-snapshot");
        // All ranks wait for one that copies, so the cost would grow with the number of nodes.
        let takes_snapshots =
            spec.trains() && experiment.checkpoint.snapshots && context.layout.node == 0;
        let snapshots =
            if takes_snapshots { Some(Snapshots([region()?, region()?, region()?])) } else { None };
        let (inbox, machine) = (context.inbox.sender.clone(), context.layout.machine);
        let started = BTreeMap::new();
        let mut all = Self { spec, inbox, machine, started, status, status_file, snapshots };

        let world_size = assignment.world_size;
        let shares_memory = count > 1 && count == world_size && launch.backend != Backend::Gloo;
        let memory = shares_memory.then(|| memory_file("orchestrator-collectives")).transpose()?;
        for (slot, placement) in (0..).zip(&resources.placements) {
            let inherited = Inherited {
                listener: listener.as_ref().filter(|_| slot == 0).map(TcpListener::as_raw_fd),
                shared_memory: memory.as_ref().map(File::as_raw_fd),
                ..all.shared()
            };
            let (rank, local) = (assignment.first_rank + slot, &resources.ranks);
            let local = [local.owned.start + slot, local.total];
            let mut command =
                all.worker_command(experiment.names_python(), [rank, world_size], local)?;
            let is_deterministic = launch.deterministic || experiment.training.shards.is_some();
            let is_one_machine = assignment.address.is_loopback();
            command.envs(devices::environment(placement, is_deterministic, is_one_machine));
            all.spawn(command, Who::Rank(rank), job.clone(), inherited)?;
        }
        Ok(all)
    }

    pub fn start_rescuer(&mut self, run_context: &RunContext) -> io::Result<()> {
        let run_dir = self.spec.folder().path().to_owned();
        let job = Job::Rescue(Box::new(RunContext { run_dir, ..run_context.clone() }));
        // It constructs handlers alone, and Python takes seconds to start.
        let in_python = self.spec.experiment.handlers.values().any(|handler| handler.is_python);
        self.spawn(
            self.worker_command(in_python, [0, 1], [0, 1])?,
            Who::Rescuer,
            job,
            self.shared(),
        )
    }

    pub fn start_observer(
        &mut self,
        index: usize,
        key: String,
        run: &RunContext,
    ) -> io::Result<()> {
        let command = self.spec.resources.installation.observer().map_err(missing)?;
        let job = Job::Observe { key, run_context: Box::new(run.clone()) };
        self.spawn(command, Who::Observer(index), job, Inherited::default())
    }

    pub fn get(&self, who: Who) -> Option<&Process> {
        self.started.get(&who)
    }

    /// `None` is to kill it.
    pub fn order(&mut self, who: Who, message: Option<ToChild>) {
        match (self.started.get_mut(&who), message) {
            (Some(process), Some(message)) => process.send(message),
            (Some(process), None) => process.kill(),
            (None, _) => {}
        }
    }

    pub fn release_claim(&self) {
        self.status.slot(0).set(Cell::Claimed, 0);
    }

    fn shared(&self) -> Inherited {
        let regions = self.snapshots.as_ref().map(|Snapshots(all)| all.each_ref());
        Inherited {
            status: Some(self.status_file.as_raw_fd()),
            snapshots: regions.map(|all| all.map(File::as_raw_fd)),
            lock: self.spec.lock.map(File::as_raw_fd),
            ..Inherited::default()
        }
    }

    fn worker_command(
        &self,
        in_python: bool,
        [rank, world_size]: [u32; 2],
        [local_rank, local_size]: [u32; 2],
    ) -> io::Result<Command> {
        let assignment = &self.spec.assignment;
        let mut command = self.spec.resources.installation.worker(in_python).map_err(missing)?;
        if std::env::var_os("OMP_WAIT_POLICY").or(std::env::var_os("GOMP_SPINCOUNT")).is_none() {
            command.env("GOMP_SPINCOUNT", SPIN_COUNT);
        }
        let numbers = [
            ("RANK", rank),
            ("LOCAL_RANK", local_rank),
            ("WORLD_SIZE", world_size),
            ("LOCAL_WORLD_SIZE", local_size),
            ("GROUP_RANK", self.machine),
            ("MASTER_PORT", assignment.port.into()),
            ("OMP_NUM_THREADS", assignment.threads),
            ("MKL_NUM_THREADS", assignment.threads),
        ];
        command
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("MASTER_ADDR", &assignment.host);
        Ok(command)
    }

    fn spawn(
        &mut self,
        command: Command,
        who: Who,
        job: Job,
        inherited: Inherited,
    ) -> io::Result<()> {
        let LaunchSpec { experiment, run_dir, resources, assignment, .. } = self.spec;
        let (slot, log) = match who {
            Who::Rank(rank) => (Some(rank - assignment.first_rank), format!("rank-{rank}.log")),
            Who::Rescuer => (None, "rescue.log".into()),
            Who::Observer(_) => (None, "observer.log".into()),
        };
        let placement = slot.map(|slot| resources.placements[slot as usize].clone());
        let assignment = Assignment {
            job,
            experiment: experiment.to_toml(),
            run_dir: run_dir.path().to_owned(),
            libraries: resources.libraries.clone(),
            model_file: resources.model_file.as_ref().map(ModelFile::path),
            digests: resources.digests.clone(),
            threads: assignment.threads,
            placement: placement.unwrap_or_default(),
            rank: RankSetup {
                slot: slot.unwrap_or(0),
                has_other_nodes: (resources.placements.len() as u32) < assignment.world_size,
                address: assignment.address.to_string(),
                prefix: format!("orchestrator/{:016x}", assignment.attempt),
            },
            inherited,
        };
        let log = self.spec.folder().logs().join(log);
        self.started.insert(who, Process::spawn(command, who, assignment, log, &self.inbox)?);
        Ok(())
    }
}
