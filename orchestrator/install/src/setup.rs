//! Choosing a libtorch, and fetching one where none will do.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::files::naming;

use crate::error::StartError;
use crate::home::{Home, SETUP_SCRIPT, digest, path_in};
use crate::installation::Installation;
use crate::libtorch::{self, Libtorch, Origin, VARIABLE};
use crate::tool::{Host, output_of, run_quiet_tool};

/// Set by the command that pip installs, and by the Python API, to their interpreter.
const OWN_PYTHON: &str = "ORCHESTRATOR_PYTHON";
const NCCL: &str = "liborchestrator_nccl.so";
/// Importing it would take seconds. The working folder is taken off the path first.
const FIND_PYTORCH: &str = "import sys; sys.path = [each for each in sys.path if each]
from importlib.util import find_spec
print(getattr(find_spec('torch'), 'origin', None) or '')";

#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub cuda: bool,
    pub nccl: bool,
}

pub enum Preference {
    /// One that is at hand, or else `python3`'s PyTorch, or else a fetched one.
    Any,
    Fetched,
    PytorchOf(PathBuf),
    /// That of the interpreter which is to host the workers, or of the default one.
    Hosting(Option<PathBuf>),
}

pub fn default_python() -> PathBuf {
    path_in(OWN_PYTHON).unwrap_or_else(|| "python3".into())
}

pub fn set_up(
    host: &mut dyn Host,
    needs: Needs,
    preference: &Preference,
) -> Result<Installation, StartError> {
    let home = Home::find()?;
    let mut setup = Setup { host, home: &home, cuda: needs.cuda };
    let libtorch = setup.choose(preference)?;
    if std::env::join_paths([&libtorch.path]).is_err() {
        let shown = libtorch.path.display();
        return refuse(format!("libraries can't be loaded from {shown}, a path with a colon"));
    }
    let nccl = needs.nccl.then(|| setup.nccl(&libtorch)).transpose()?;
    let python = match preference {
        Preference::Hosting(python) => Some(python.clone().unwrap_or_else(default_python)),
        _ => None,
    };
    Ok(Installation { home, libtorch, nccl, python })
}

/// The one that pip has installed with the command, which spares a second download.
pub fn own_pytorch(
    host: &mut dyn Host,
    home: &Home,
    cuda: bool,
) -> Result<Option<Libtorch>, StartError> {
    match path_in(OWN_PYTHON).filter(|_| Libtorch::given().is_none()) {
        Some(python) => Ok(Setup { host, home, cuda }.pytorch_of(&python)?.ok()),
        None => Ok(None),
    }
}

fn refuse<T>(message: String) -> Result<T, StartError> {
    Err(StartError::refused(message))
}

struct Setup<'a> {
    host: &'a mut dyn Host,
    home: &'a Home,
    cuda: bool,
}

impl Setup<'_> {
    fn choose(&mut self, preference: &Preference) -> Result<Libtorch, StartError> {
        if matches!(preference, Preference::Any)
            && let Some(pytorch) = own_pytorch(self.host, self.home, self.cuda)?
        {
            return Ok(pytorch);
        }
        match (Libtorch::given(), preference) {
            (_, Preference::Hosting(python)) => {
                let python = python.clone().unwrap_or_else(default_python);
                let (shown, version) = (python.display(), libtorch::VERSION);
                self.pytorch_of(&python)?.or_else(|cause| {
                    refuse(format!(
                        "the run names Python, and {cause}; run `{shown} -m pip install \
                         torch=={version}`, or name another interpreter as `launch.python`"
                    ))
                })
            }
            (Some(given), Preference::Any) => self.accept(given.map_err(Refusal::new)?),
            (Some(_), _) => refuse(format!("{VARIABLE} already chooses a libtorch; unset it")),
            (None, Preference::Any) => match Libtorch::at_hand(self.home, self.cuda) {
                Some(libtorch) => Ok(libtorch),
                None => match self.pytorch_of(&default_python())? {
                    Ok(pytorch) => self.remember(pytorch),
                    Err(_) => self.fetch(),
                },
            },
            (None, Preference::PytorchOf(python)) => {
                let pytorch = self.pytorch_of(python)?.map_err(Refusal::new)?;
                self.remember(pytorch)
            }
            (None, Preference::Fetched) => {
                let _ = fs::remove_file(libtorch::pytorch_link(self.home));
                Libtorch::at_hand(self.home, self.cuda).map_or_else(|| self.fetch(), Ok)
            }
        }
    }

    fn accept(&mut self, given: Libtorch) -> Result<Libtorch, StartError> {
        let it = format!("the libtorch in {} ({VARIABLE})", given.path.display());
        if self.cuda && !given.cuda {
            return refuse(format!("{it} has no CUDA"));
        }
        if let Some(mismatch) = given.mismatch(false) {
            self.host.warn(format!("{it} {mismatch}"));
        }
        Ok(given)
    }

    fn pytorch_of(&mut self, python: &Path) -> Result<Result<Libtorch, String>, StartError> {
        let origin = output_of(self.host, Command::new(python).args(["-c", FIND_PYTORCH]))?;
        Ok(origin.and_then(|origin| {
            let folder = Path::new(&origin).parent().and_then(|each| each.canonicalize().ok());
            let pytorch = folder.and_then(|folder| Libtorch::at(folder, Origin::Pytorch));
            let pytorch = pytorch.ok_or_else(|| format!("{} has no PyTorch", python.display()))?;
            match pytorch.mismatch(self.cuda) {
                Some(mismatch) => {
                    Err(format!("the PyTorch in {} {mismatch}", pytorch.path.display()))
                }
                None => Ok(pytorch),
            }
        }))
    }

    fn remember(&mut self, pytorch: Libtorch) -> Result<Libtorch, StartError> {
        let link = || -> io::Result<()> {
            fs::create_dir_all(&self.home.cache)?;
            let beside = tempfile::Builder::new();
            let beside = beside.make_in(&self.home.cache, |path| symlink(&pytorch.path, path))?;
            Ok(beside.persist(libtorch::pytorch_link(self.home))?)
        };
        link().map_err(naming(&self.home.cache)).map_err(Refusal::because)?;
        self.host.note(format!("using the PyTorch in {}", pytorch.path.display()));
        Ok(pytorch)
    }

    fn fetch(&mut self) -> Result<Libtorch, StartError> {
        let device = if self.cuda { "cuda" } else { "cpu" };
        let folder = libtorch::cache_folder(self.home, device);
        self.script("can't fetch libtorch", device, &[&folder])?;
        let (shown, version) = (folder.display(), libtorch::VERSION);
        let absent = format!("{shown} holds no libtorch {version}; delete it, and try again");
        Libtorch::at_hand(self.home, self.cuda).map_or_else(|| refuse(absent), Ok)
    }

    fn nccl(&mut self, libtorch: &Libtorch) -> Result<PathBuf, StartError> {
        let library = nccl_library(self.home, libtorch)?;
        if let (false, Some(folder)) = (library.exists(), library.parent()) {
            self.script("can't build the NCCL library", "nccl", &[&libtorch.path, folder])?;
        }
        Ok(library)
    }

    fn script(&mut self, failure: &str, task: &str, paths: &[&Path]) -> Result<(), StartError> {
        let mut command = Command::new(default_python());
        command.arg("-B").arg(self.home.sources()?.join(SETUP_SCRIPT)).arg(task).args(paths);
        let ended = run_quiet_tool(self.host, &mut command, |host, line| host.note(line))?;
        ended.or_else(|cause| refuse(format!("{failure}: {cause}")))
    }
}

/// Beside the programs, or else where it is or would be compiled for this libtorch.
pub fn nccl_library(home: &Home, libtorch: &Libtorch) -> Result<PathBuf, Refusal> {
    home.part(NCCL).or_else(|_| {
        let source = fs::read(home.sources()?.join("orchestrator/setup/nccl.cpp")).ok();
        let name = digest((source, &libtorch.path, &libtorch.version));
        Ok(home.cache.join(format!("nccl-{name}")).join(NCCL))
    })
}
