//! Where the worker, the first-party plugins and libtorch are, and how the last is fetched.

mod cargo;
pub mod doctor;
mod home;
mod libtorch;
mod setup;
mod tool;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use home::Home;
pub use libtorch::{Libtorch, Origin};
use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_protocol::message::Placement;
use orchestrator_vocabulary::Failure;
pub use setup::{Preference, set_up};
pub(crate) use tool::Interrupted;
pub use tool::Setback;

use crate::Supervisor;
use crate::plugins::Unavailable;

pub struct Installation {
    home: Home,
    pub libtorch: Libtorch,
    /// Where it is wanted, and could be had.
    pub nccl: Option<PathBuf>,
}

/// The installation, and each plugin's library by the dotted key of its table.
pub(crate) type Provided = (Installation, BTreeMap<String, PathBuf>);

impl Supervisor<'_> {
    /// Fetches and builds what the workers will load. The failure is an interrupt.
    pub(crate) fn provide(
        &mut self,
        source: &Source,
        experiment: &Experiment,
        placements: &[Placement],
    ) -> Result<Result<Provided, Failure>, Refusal> {
        let needs = Needs {
            cuda: placements.iter().any(|place| !place.gpus.is_empty()),
            nccl: placements.iter().any(|place| place.nccl),
        };
        let provided = set_up(self, needs, &Preference::Any).and_then(|installation| {
            match self.libraries(experiment, &installation) {
                Ok(libraries) => Ok((installation, libraries)),
                Err(Unavailable::Invalid(invalid)) => Err(source.explain(&invalid).into()),
                Err(Unavailable::Interrupted(signal)) => Err(Setback::Interrupted(signal)),
            }
        });
        match provided {
            Ok(provided) => Ok(Ok(provided)),
            Err(Setback::Interrupted(signal)) => Ok(Err(crate::attempt::interrupt_failure(signal))),
            Err(Setback::Refused(refusal)) => Err(*refusal),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub cuda: bool,
    pub nccl: bool,
}

/// Whether a run that doesn't choose its device would use CUDA.
pub fn sees_gpu() -> bool {
    !crate::devices::available(&Default::default()).names.is_empty()
}

impl Installation {
    /// A file that is built and installed beside the program.
    pub fn part(&self, name: &str) -> Result<PathBuf, Refusal> {
        self.home.part(name)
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
}

/// The path in an environment variable, unless that is unset or empty.
fn path_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// A short name for `value` in the cache.
fn digest(value: impl std::hash::Hash) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}
