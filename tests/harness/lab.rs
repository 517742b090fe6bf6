//! A test's own working folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::{Finished, Process, Running, Signal, binary, process, repository, send, target_dir};

pub struct Lab(TempDir);

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("orchestrator-test-").tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// The path of a file in `examples/`.
    pub fn example(name: &str) -> String {
        repository().join("examples").join(name).display().to_string()
    }

    /// Any program, run here. All that it starts can be found by [`processes`](Self::processes),
    /// and its temporary files go to `tmp`.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.0.path())
            .env(process::MARK, self.0.path())
            .env("TMPDIR", self.path("tmp"))
            .env("ORCHESTRATOR_DATA_CACHE", self.path("data-cache"))
            // The expected numbers are the CPU's.
            .env("CUDA_VISIBLE_DEVICES", "");
        // Cargo's own library path would hide a binary that can't find libtorch by itself.
        command
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("RUST_LOG")
            .env("CARGO_TARGET_DIR", target_dir());
        command
    }

    /// Stops at the first command that fails. `orchestrator` is the one under test, and `python`
    /// that of `ORCHESTRATOR_TEST_PYTHON`.
    pub fn shell(&self, script: &str) -> Command {
        let python = env::var_os("ORCHESTRATOR_TEST_PYTHON").map(PathBuf::from);
        let programs = python.into_iter().chain([binary()]);
        let folders = programs.map(|program| format!("{}:", program.parent().unwrap().display()));
        let mut shell = self.program("sh");
        shell.env("PATH", String::from_iter(folders) + &env::var("PATH").unwrap());
        shell.args(["-ec", script]);
        shell
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    /// The living processes that this lab's commands started, however distantly.
    pub fn processes(&self) -> Vec<Process> {
        process::marked(self.0.path())
    }

    /// Returns once all its processes have ended, and let go of their files.
    #[track_caller]
    pub fn wait_for_all_to_exit(&self) {
        crate::wait_for("every process to exit", || {
            (self.processes().is_empty() && !process::any_is_exiting()).then_some(())
        });
    }

    /// The worker with this rank, once there is one.
    pub fn worker(&self, rank: u32) -> Process {
        let is_worker = |name: &str| name == "orchestrator-worker" || name.starts_with("python");
        let is_it = |process: &Process| process.rank == Some(rank) && is_worker(&process.name);
        crate::wait_for(&format!("rank {rank}"), || self.processes().into_iter().find(is_it))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.processes().iter().for_each(|process| send(process.pid, Signal::SIGKILL));
    }
}
