//! What an attempt's processes are started with.

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::Sender;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::running::Backend;
use orchestrator_os::memory_file;
use orchestrator_protocol::message::{Assignment, Inherited, Job, Placement, RankSetup};
use orchestrator_protocol::status::SharedStatus;
use orchestrator_store::checkpoint::Snapshots;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::RunContext;

use super::child::Child;
use super::{Input, Who};
use crate::cluster::Berth;
use crate::equipment::Equipment;
use crate::model_file::ModelFile;
use crate::{Supervisor, devices};

/// How long OpenMP's idle threads spin before they sleep. Its own default, 300,000, makes a run
/// tens of times slower when other processes want the cores.
const SPIN_COUNT: &str = "2000";

/// One supervisor's part in an attempt.
pub struct Posting<'a> {
    pub experiment: &'a Experiment,
    pub run_dir: &'a RunDir,
    /// For the workers to hold.
    pub lock: Option<&'a File>,
    pub equipment: &'a Equipment,
    pub job: Job,
    pub berth: Berth,
}

impl Posting<'_> {
    pub fn trains(&self) -> bool {
        matches!(self.job, Job::Train { .. })
    }

    /// Where the run's files go now.
    pub fn folder(&self) -> RunDir {
        self.run_dir.held_with(self.lock)
    }

    pub fn keep_model_in(&self, folder: &RunDir) -> io::Result<()> {
        let file = self.equipment.model_file.as_ref().filter(|_| self.trains());
        file.map_or(Ok(()), |file| file.keep_in(folder))
    }
}

pub struct Launcher<'a> {
    posting: &'a Posting<'a>,
    inputs: Sender<Input>,
    machine: u32,
    pub board: SharedStatus,
    board_file: File,
    pub snapshots: Option<Snapshots>,
}

impl<'a> Launcher<'a> {
    pub fn new(posting: &'a Posting<'a>, supervisor: &Supervisor) -> io::Result<Self> {
        let (board, board_file) = SharedStatus::create(posting.equipment.placements.len() as u32)?;
        let region = || memory_file("orchestrator-snapshot");
        // All ranks wait for one that copies, so the cost would grow with the number of nodes.
        let takes_snapshots = posting.trains()
            && posting.experiment.checkpoint.snapshots
            && !supervisor.is_follower();
        let snapshots =
            if takes_snapshots { Some(Snapshots([region()?, region()?])) } else { None };
        let (inputs, machine) = (supervisor.sender.clone(), supervisor.layout.machine);
        Ok(Self { posting, inputs, machine, board, board_file, snapshots })
    }

    /// `listener` is for the store, if this node's first rank serves it.
    pub fn workers(&self, listener: Option<TcpListener>) -> io::Result<Vec<Child>> {
        let Posting { experiment, equipment, berth, job, .. } = self.posting;
        let (launch, count) = (&experiment.launch, equipment.placements.len() as u32);
        let shares_memory =
            count > 1 && count == berth.world_size && launch.backend != Backend::Gloo;
        let exchange = shares_memory.then(|| memory_file("orchestrator-exchange")).transpose()?;
        let worker = |(slot, placement): (u32, &Placement)| {
            let rank = berth.first_rank + slot;
            let inherited = Inherited {
                listener: listener.as_ref().filter(|_| slot == 0).map(TcpListener::as_raw_fd),
                shared_memory: exchange.as_ref().map(File::as_raw_fd),
                ..self.shared()
            };
            let local_rank = equipment.ranks.owned.start + slot;
            let mut command =
                self.worker_command([rank, berth.world_size], [local_rank, equipment.ranks.total])?;
            command.envs(devices::environment(placement, launch, berth.address.is_loopback()));
            self.spawn(command, Who::Rank(rank), job.clone(), inherited, &format!("rank-{rank}"))
        };
        (0..).zip(&equipment.placements).map(worker).collect()
    }

    pub fn rescuer(&self, run_context: &RunContext) -> io::Result<Child> {
        let run_dir = self.posting.folder().path().to_owned();
        let job = Job::Rescue(Box::new(RunContext { run_dir, ..run_context.clone() }));
        self.spawn(self.worker_command([0, 1], [0, 1])?, Who::Rescuer, job, self.shared(), "rescue")
    }

    pub fn observer(&self, index: usize, key: &str, run_context: &RunContext) -> io::Result<Child> {
        let job = Job::Observe { key: key.to_owned(), run_context: Box::new(run_context.clone()) };
        self.spawn(
            self.command("orchestrator-observer")?,
            Who::Observer(index),
            job,
            Inherited::default(),
            "observer",
        )
    }

    fn shared(&self) -> Inherited {
        Inherited {
            status: Some(self.board_file.as_raw_fd()),
            snapshots: self
                .snapshots
                .as_ref()
                .map(|Snapshots(regions)| regions.each_ref().map(File::as_raw_fd)),
            lock: self.posting.lock.map(File::as_raw_fd),
            ..Inherited::default()
        }
    }

    fn command(&self, program: &str) -> io::Result<Command> {
        let installation = &self.posting.equipment.installation;
        let mut command = Command::new(
            installation.part(program).map_err(|refusal| io::Error::other(refusal.message))?,
        );
        command.env("LD_LIBRARY_PATH", installation.library_path());
        Ok(command)
    }

    fn worker_command(
        &self,
        [rank, world_size]: [u32; 2],
        [local_rank, local_size]: [u32; 2],
    ) -> io::Result<Command> {
        let berth = &self.posting.berth;
        let mut command = self.command("orchestrator-worker")?;
        if std::env::var_os("OMP_WAIT_POLICY").or(std::env::var_os("GOMP_SPINCOUNT")).is_none() {
            command.env("GOMP_SPINCOUNT", SPIN_COUNT);
        }
        let numbers = [
            ("RANK", rank),
            ("LOCAL_RANK", local_rank),
            ("WORLD_SIZE", world_size),
            ("LOCAL_WORLD_SIZE", local_size),
            ("GROUP_RANK", self.machine),
            ("MASTER_PORT", berth.port.into()),
            ("OMP_NUM_THREADS", berth.threads),
            ("MKL_NUM_THREADS", berth.threads),
        ];
        command
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("MASTER_ADDR", &berth.host);
        Ok(command)
    }

    fn spawn(
        &self,
        command: Command,
        who: Who,
        job: Job,
        inherited: Inherited,
        log: &str,
    ) -> io::Result<Child> {
        let Posting { experiment, run_dir, equipment, berth, .. } = self.posting;
        let slot = if let Who::Rank(rank) = who { Some(rank - berth.first_rank) } else { None };
        let assignment = Assignment {
            job,
            experiment: experiment.to_toml(),
            run_dir: run_dir.path().to_owned(),
            libraries: equipment.libraries.clone(),
            model_file: equipment.model_file.as_ref().map(ModelFile::path),
            digests: equipment.digests.clone(),
            threads: berth.threads,
            placement: slot
                .map(|slot| equipment.placements[slot as usize].clone())
                .unwrap_or_default(),
            rank: RankSetup {
                slot: slot.unwrap_or(0),
                address: berth.address.to_string(),
                prefix: format!("orchestrator/{:016x}", berth.attempt),
            },
            inherited,
        };
        Child::spawn(
            command,
            who,
            assignment,
            self.posting.folder().logs().join(format!("{log}.log")),
            &self.inputs,
        )
    }
}
