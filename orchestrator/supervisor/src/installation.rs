//! Where the worker, the first-party plugins and libtorch are.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use orchestrator_core::experiment::Refusal;

pub struct Installation {
    folder: PathBuf,
    pub libtorch: PathBuf,
}

impl crate::Supervisor<'_> {
    pub(crate) fn installation(&mut self, needs_cuda: bool) -> Result<Installation, Refusal> {
        let installation = Installation::find()?;
        if needs_cuda && !installation.libtorch.join("lib/libtorch_cuda.so").exists() {
            return Err(Refusal::new(format!(
                "the libtorch in {} has no CUDA",
                installation.libtorch.display()
            )));
        }
        Ok(installation)
    }
}

impl Installation {
    pub fn find() -> Result<Self, Refusal> {
        let program = env::current_exe().map_err(|error| {
            Refusal::new(format!("can't find this program's own folder: {error}"))
        })?;
        let built_with = option_env!("ORCHESTRATOR_BUILT_WITH_LIBTORCH").map(OsString::from);
        let libtorch =
            PathBuf::from(env::var_os("ORCHESTRATOR_LIBTORCH").or(built_with).unwrap_or_default());
        if !libtorch.join("lib/libtorch_cpu.so").exists() {
            return Err(Refusal::new(format!(
                "libtorch is not in {}; `make setup` fetches it",
                libtorch.display()
            )));
        }
        Ok(Self { folder: program.parent().unwrap_or(&program).to_owned(), libtorch })
    }

    /// A file that is built and installed beside this program.
    pub fn part(&self, name: &str) -> Result<PathBuf, Refusal> {
        let path = self.folder.join(name);
        match path.exists() {
            true => Ok(path),
            false => {
                Err(Refusal::new(format!("{} is missing; `make build` makes it", path.display())))
            }
        }
    }

    /// Ours comes first: a PyTorch of another version may be on the user's path.
    pub fn library_path(&self) -> OsString {
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|paths| !paths.is_empty());
        let paths = [self.libtorch.join("lib")]
            .into_iter()
            .chain(inherited.iter().flat_map(env::split_paths));
        env::join_paths(paths).unwrap_or_default()
    }

    /// Shared by all plugin crates, so that tch is compiled once.
    pub fn plugin_target_dir(&self) -> PathBuf {
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(env::home_dir().map(|home| home.join(".cache")));
        let shared = || cache.unwrap_or_else(env::temp_dir).join("orchestrator/plugin-target");
        env::var_os("CARGO_TARGET_DIR")
            .and_then(|given| std::path::absolute(given).ok())
            .unwrap_or_else(shared)
    }
}
