//! Choosing a libtorch, and fetching one where none will do.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::files::naming;

use super::home::Home;
use super::libtorch::{self, Libtorch, Origin, VARIABLE};
use super::tool::Interrupted;
use super::{Installation, Needs, Setback, digest};
use crate::{Supervisor, Update};

pub const PYTHON: &str = "python3";
pub const SCRIPT: &str = "orchestrator/setup";
const NCCL: &str = "liborchestrator_nccl.so";
/// Importing it would take seconds. The working folder is taken off the path first.
const FIND_PYTORCH: &str = "import sys; sys.path = [each for each in sys.path if each]
from importlib.util import find_spec
print(getattr(find_spec('torch'), 'origin', None) or '')";

pub enum Preference {
    /// One that is at hand, or else `python3`'s PyTorch, or else a fetched one.
    Any,
    Fetched,
    PytorchOf(PathBuf),
}

pub fn set_up(
    supervisor: &mut Supervisor,
    needs: Needs,
    preference: &Preference,
) -> Result<Installation, Setback> {
    let home = Home::find()?;
    let libtorch = supervisor.libtorch(&home, needs.cuda, preference)?;
    if std::env::join_paths([&libtorch.path]).is_err() {
        let shown = libtorch.path.display();
        return refuse(format!("libraries can't be loaded from {shown}, a path with a colon"));
    }
    let nccl = needs.nccl.then(|| supervisor.nccl(&home, &libtorch)).transpose()?;
    Ok(Installation { home, libtorch, nccl })
}

fn refuse<T>(message: String) -> Result<T, Setback> {
    Err(Refusal::new(message).into())
}

impl Supervisor<'_> {
    fn libtorch(
        &mut self,
        home: &Home,
        cuda: bool,
        preference: &Preference,
    ) -> Result<Libtorch, Setback> {
        match (Libtorch::given(), preference) {
            (Some(given), Preference::Any) => self.accept(given.map_err(Refusal::new)?, cuda),
            (Some(_), _) => refuse(format!("{VARIABLE} already chooses a libtorch; unset it")),
            (None, Preference::Any) => match Libtorch::at_hand(home, cuda) {
                Some(libtorch) => Ok(libtorch),
                None => match self.pytorch_of(Path::new(PYTHON), cuda)? {
                    Ok(pytorch) => self.remember(home, pytorch),
                    Err(_) => self.fetch(home, cuda),
                },
            },
            (None, Preference::PytorchOf(python)) => {
                let pytorch = self.pytorch_of(python, cuda)?.map_err(Refusal::new)?;
                self.remember(home, pytorch)
            }
            (None, Preference::Fetched) => {
                let _ = fs::remove_file(libtorch::pytorch_link(home));
                Libtorch::at_hand(home, cuda).map_or_else(|| self.fetch(home, cuda), Ok)
            }
        }
    }

    fn accept(&mut self, given: Libtorch, cuda: bool) -> Result<Libtorch, Setback> {
        let it = format!("the libtorch in {} ({VARIABLE})", given.path.display());
        if cuda && !given.cuda {
            return refuse(format!("{it} has no CUDA"));
        }
        if let Some(misfit) = given.misfit(false) {
            self.tell(Update::Warning(format!("{it} {misfit}")));
        }
        Ok(given)
    }

    fn pytorch_of(
        &mut self,
        python: &Path,
        cuda: bool,
    ) -> Result<Result<Libtorch, String>, Interrupted> {
        let origin = self.output_of(Command::new(python).args(["-c", FIND_PYTORCH]))?;
        Ok(origin.and_then(|origin| {
            let folder = Path::new(&origin).parent().and_then(|each| each.canonicalize().ok());
            let pytorch = folder.and_then(|folder| Libtorch::at(folder, Origin::Pytorch));
            let pytorch = pytorch.ok_or_else(|| format!("{} has no PyTorch", python.display()))?;
            match pytorch.misfit(cuda) {
                Some(misfit) => Err(format!("the PyTorch in {} {misfit}", pytorch.path.display())),
                None => Ok(pytorch),
            }
        }))
    }

    fn remember(&mut self, home: &Home, pytorch: Libtorch) -> Result<Libtorch, Setback> {
        let link = || -> io::Result<()> {
            fs::create_dir_all(&home.cache)?;
            let beside = tempfile::Builder::new();
            let beside = beside.make_in(&home.cache, |path| symlink(&pytorch.path, path))?;
            Ok(beside.persist(libtorch::pytorch_link(home))?)
        };
        link().map_err(naming(&home.cache)).map_err(Refusal::because)?;
        self.tell(Update::Note(format!("using the PyTorch in {}", pytorch.path.display())));
        Ok(pytorch)
    }

    fn fetch(&mut self, home: &Home, cuda: bool) -> Result<Libtorch, Setback> {
        let device = if cuda { "cuda" } else { "cpu" };
        let folder = libtorch::cache_folder(home, device);
        self.script(home, "can't fetch libtorch", device, &[&folder])?;
        let Some(fetched) = Libtorch::at_hand(home, cuda) else {
            let (shown, version) = (folder.display(), libtorch::VERSION);
            return refuse(format!(
                "{shown} holds no libtorch {version}; delete it, and try again"
            ));
        };
        Ok(fetched)
    }

    fn nccl(&mut self, home: &Home, libtorch: &Libtorch) -> Result<PathBuf, Setback> {
        let library = nccl_library(home, libtorch)?;
        if let (false, Some(folder)) = (library.exists(), library.parent()) {
            self.script(home, "can't build the NCCL library", "nccl", &[&libtorch.path, folder])?;
        }
        Ok(library)
    }

    fn script(
        &mut self,
        home: &Home,
        failure: &str,
        task: &str,
        paths: &[&Path],
    ) -> Result<(), Setback> {
        let mut command = Command::new(PYTHON);
        command.arg("-B").arg(home.sources()?.join(SCRIPT)).arg(task).args(paths);
        let ended =
            self.run_quiet_tool(&mut command, |this, line| this.tell(Update::Note(line)))?;
        ended.or_else(|cause| refuse(format!("{failure}: {cause}")))
    }
}

/// Beside the programs, or else where it is or would be compiled for this libtorch.
pub fn nccl_library(home: &Home, libtorch: &Libtorch) -> Result<PathBuf, Refusal> {
    home.part(NCCL).or_else(|_| {
        let source = fs::read(home.sources()?.join("plugin-api/torch-ext/shim/nccl.cpp")).ok();
        let name = digest((source, &libtorch.path, &libtorch.version));
        Ok(home.cache.join(format!("nccl-{name}")).join(NCCL))
    })
}
