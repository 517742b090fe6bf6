//! Where the worker, the first-party plugins and libtorch are.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use orchestrator_config::experiment::Refusal;

use crate::home::{Home, WORKER};
use crate::libtorch::{self, Libtorch};

/// The worker as an extension module, and among the sources the script that loads it.
const EXTENSION: &str = "liborchestrator_python.so";
const PYTHON_WORKER: &str = "python/orchestrator/_worker/start.py";

pub struct Installation {
    pub(crate) home: Home,
    pub libtorch: Libtorch,
    /// Where it is wanted, and could be had.
    pub nccl: Option<PathBuf>,
    /// The interpreter that `libtorch` belongs to, where a run names Python.
    pub(crate) python: Option<PathBuf>,
}

impl Installation {
    /// A file that is built and installed beside the program.
    pub fn part(&self, name: &str) -> Result<PathBuf, Refusal> {
        self.home.part(name)
    }

    pub fn observer(&self) -> Result<Command, Refusal> {
        Ok(self.command(self.part("orchestrator-observer")?))
    }

    pub fn worker(&self, in_python: bool) -> Result<Command, Refusal> {
        let Some(python) = self.python.clone().filter(|_| in_python) else {
            return Ok(self.command(self.part(WORKER)?));
        };
        let mut command = self.command(python);
        // Unbuffered, since a crash must not take the last prints with it.
        command.args(["-u", "-P"]).args([self.source_file(PYTHON_WORKER)?, self.part(EXTENSION)?]);
        Ok(command)
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", self.library_path());
        command
    }

    /// A file of the checkout that an installation keeps.
    pub fn source_file(&self, name: &str) -> Result<PathBuf, Refusal> {
        Ok(self.home.sources()?.join(name))
    }

    /// Ours come first: a PyTorch of another version may be on the user's path.
    pub fn library_path(&self) -> OsString {
        let mut folders = self.libtorch.library_folders();
        folders.extend(self.nccl.iter().filter_map(|library| library.parent()).map(Into::into));
        folders.push(self.home.folder.clone());
        // One with a colon can't be listed, and must not take the others with it.
        folders.retain(|folder| env::join_paths([folder]).is_ok());
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|paths| !paths.is_empty());
        folders.extend(inherited.iter().flat_map(env::split_paths));
        env::join_paths(folders).unwrap_or_default()
    }

    /// tch's C++, compiled.
    pub(crate) fn tch_folder(&self) -> Option<PathBuf> {
        let given = [self.libtorch.path.clone()].into_iter();
        let folders =
            self.home.sources().into_iter().chain(given).chain(libtorch::fetched(&self.home));
        folders.map(|folder| folder.join("lib")).find(|folder| folder.join("libtch.a").exists())
    }
}
