//! What an attempt's processes are started with.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::Sender;

use orchestrator_core::board::Board;
use orchestrator_core::checkpoint::Snapshots;
use orchestrator_core::message::{Assignment, Inherited, Job, Placement};
use orchestrator_core::options::running::Backend;
use orchestrator_os::memory_file;
use orchestrator_vocabulary::Surroundings;

use super::child::Child;
use super::{Brief, Input, Who};
use crate::devices;

/// How long OpenMP's idle threads spin before they sleep. Its own default, 300,000, makes a run
/// tens of times slower when other processes want the cores.
const SPIN_COUNT: &str = "2000";

pub struct Launcher<'a> {
    brief: &'a Brief<'a>,
    inputs: Sender<Input>,
    pub board: Board,
    board_file: File,
    pub snapshots: Option<Snapshots>,
}

impl<'a> Launcher<'a> {
    pub fn new(brief: &'a Brief<'a>, inputs: Sender<Input>) -> io::Result<Self> {
        let (board, board_file) = Board::create(brief.world_size)?;
        let region = || memory_file("orchestrator-snapshot");
        let takes_snapshots =
            matches!(brief.job, Job::Train { .. }) && brief.session.experiment.checkpoint.snapshots;
        let snapshots =
            if takes_snapshots { Some(Snapshots([region()?, region()?])) } else { None };
        Ok(Self { brief, inputs, board, board_file, snapshots })
    }

    pub fn workers(&self) -> io::Result<Vec<Child>> {
        // Bound here and handed over, so no other run can take the port, and no other machine reach
        // it.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let launch = &self.brief.session.experiment.launch;
        let shares_memory = self.brief.world_size > 1 && launch.backend != Backend::Gloo;
        let exchange = shares_memory.then(|| memory_file("orchestrator-exchange")).transpose()?;
        let worker = |rank: u32| {
            let inherited = Inherited {
                listener: (rank == 0).then(|| listener.as_raw_fd()),
                exchange: exchange.as_ref().map(File::as_raw_fd),
                ..self.shared()
            };
            let mut command = self.worker_command(rank, self.brief.world_size, port)?;
            command.envs(devices::environment(&self.brief.placements[rank as usize], launch, true));
            self.spawn(
                command,
                Who::Rank(rank),
                self.brief.job.clone(),
                inherited,
                &format!("rank-{rank}"),
            )
        };
        (0..self.brief.world_size).map(worker).collect()
    }

    pub fn rescuer(&self, surroundings: &Surroundings) -> io::Result<Child> {
        let job = Job::Rescue(Box::new(surroundings.clone()));
        self.spawn(self.worker_command(0, 1, 0)?, Who::Rescuer, job, self.shared(), "rescue")
    }

    pub fn observer(
        &self,
        index: usize,
        key: &str,
        surroundings: &Surroundings,
    ) -> io::Result<Child> {
        let job =
            Job::Observe { key: key.to_owned(), surroundings: Box::new(surroundings.clone()) };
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
            board: Some(self.board_file.as_raw_fd()),
            snapshots: self
                .snapshots
                .as_ref()
                .map(|Snapshots(regions)| regions.each_ref().map(File::as_raw_fd)),
            lock: self.brief.session.lock.as_ref().map(|lock| lock.workers.as_raw_fd()),
            ..Inherited::default()
        }
    }

    fn command(&self, program: &str) -> io::Result<Command> {
        let installation = self.brief.installation;
        let mut command = Command::new(
            installation.part(program).map_err(|refusal| io::Error::other(refusal.message))?,
        );
        command.env("LD_LIBRARY_PATH", installation.library_path());
        Ok(command)
    }

    fn worker_command(&self, rank: u32, world_size: u32, port: u16) -> io::Result<Command> {
        let mut command = self.command("orchestrator-worker")?;
        if std::env::var_os("OMP_WAIT_POLICY").or(std::env::var_os("GOMP_SPINCOUNT")).is_none() {
            command.env("GOMP_SPINCOUNT", SPIN_COUNT);
        }
        let numbers = [
            ("RANK", rank),
            ("LOCAL_RANK", rank),
            ("WORLD_SIZE", world_size),
            ("LOCAL_WORLD_SIZE", world_size),
            ("GROUP_RANK", 0),
            ("MASTER_PORT", port.into()),
            ("OMP_NUM_THREADS", self.brief.threads),
            ("MKL_NUM_THREADS", self.brief.threads),
        ];
        command
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string());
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
        let Brief { session, libraries, threads, .. } = *self.brief;
        let placement = match who {
            Who::Rank(rank) => self.brief.placements[rank as usize].clone(),
            _ => Placement::default(),
        };
        let assignment = Assignment {
            placement,
            job,
            experiment: session.experiment.to_toml(),
            run_dir: session.run_dir.path().to_owned(),
            libraries: libraries.clone(),
            threads,
            inherited,
        };
        Child::spawn(
            command,
            who,
            assignment,
            session.run_dir.logs().join(format!("{log}.log")),
            &self.inputs,
        )
    }
}
