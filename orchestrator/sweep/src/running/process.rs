//! The `orchestrator run` of one of a trial's runs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use orchestrator_config::experiment::Experiment;
use orchestrator_store::files::naming;
use orchestrator_store::result::RunResult;
use orchestrator_vocabulary::{Failure, FailureKind};

use crate::shares::Share;

/// In a run's folder: what its command said.
pub const LOG: &str = "logs/supervisor.log";

pub struct Process(Child);

impl Process {
    /// It inherits `lock`. When it ends, `on_end` gets what it printed.
    pub fn start(
        experiment: &Experiment,
        run_dir: &Path,
        share: &Share,
        lock: RawFd,
        on_end: impl FnOnce(String) + Send + 'static,
    ) -> io::Result<Self> {
        let (file, log) = (run_dir.join("trial.toml"), run_dir.join(LOG));
        fs::create_dir_all(run_dir.join("logs")).map_err(naming(run_dir))?;
        fs::write(&file, experiment.to_toml()).map_err(naming(&file))?;
        let log = File::options().create(true).append(true).open(&log).map_err(naming(&log))?;

        let program = env::current_exe()?;
        let mut command = Command::new(&program);
        command.arg("run").arg(file).arg("--run-dir").arg(run_dir).args(["--resume", "--quiet"]);
        // Under srun or torchrun it would take itself for one of their tasks.
        command.args(["--nodes", "1"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        if !share.gpus.is_empty() {
            command.env("CUDA_VISIBLE_DEVICES", share.gpus.join(","));
        }
        orchestrator_os::prepare_child(&mut command, vec![lock]);
        orchestrator_os::bind_child(&mut command, &share.cores);
        let mut child = command.spawn().map_err(naming(&program))?;
        let output = child.stdout.take();
        thread::spawn(move || {
            let mut printed = String::new();
            output.into_iter().for_each(|mut output| drop(output.read_to_string(&mut printed)));
            on_end(printed);
        });
        Ok(Self(child))
    }

    /// Until `finish` reaps it, its id can't have passed to a stranger.
    pub fn signal(&self, signal: Signal) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), signal);
    }

    /// Its result, or how it died without one.
    pub fn finish(mut self, printed: &str) -> Result<RunResult, Box<Failure>> {
        let status = self.0.wait();
        serde_json::from_str(printed).map_err(|_| {
            let signal = status.as_ref().ok().and_then(ExitStatusExt::signal);
            let kind = if signal.is_some() { FailureKind::Signal } else { FailureKind::Error };
            let ending = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let mut failure =
                Failure::new(kind, format!("its supervisor gave no result ({ending})"));
            failure.signal = signal;
            Box::new(failure)
        })
    }
}
