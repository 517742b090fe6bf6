//! The folder of the programs, and the cache.

use std::env;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::process::Command;

use orchestrator_config::experiment::Refusal;

pub const COMMAND: &str = "orchestrator";
pub const WORKER: &str = "orchestrator-worker";
/// Among the sources.
pub const SETUP_SCRIPT: &str = "orchestrator/setup";
const VARIABLE: &str = "ORCHESTRATOR_HOME";
/// Only an installation has it; a build's folder relies on its checkout.
const SDK: &str = "sdk";

#[derive(Clone)]
pub struct Home {
    pub folder: PathBuf,
    pub cache: PathBuf,
}

impl Home {
    pub fn find() -> Result<Self, Refusal> {
        let folder = programs()?;
        let caches = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let caches = caches.filter(|folder| folder.is_absolute());
        let caches = caches.or(env::home_dir().map(|home| home.join(".cache")));
        let cache = caches.map_or_else(|| folder.join("cache"), |all| all.join("orchestrator"));
        Ok(Self { folder, cache })
    }

    pub fn is_installed(&self) -> bool {
        self.folder.join(SDK).is_dir()
    }

    pub fn part(&self, name: &str) -> Result<PathBuf, Refusal> {
        let path = self.folder.join(name);
        match path.exists() {
            true => Ok(path),
            false => Err(Refusal::new(format!("{} is missing; {}", path.display(), self.repair()))),
        }
    }

    pub fn repair(&self) -> &'static str {
        if self.is_installed() { "install the orchestrator again" } else { "`make build` makes it" }
    }

    /// The checkout, or what an installation keeps of it.
    pub fn sources(&self) -> Result<PathBuf, Refusal> {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
        let checkout = checkout.filter(|folder| folder.join("plugin-api").is_dir());
        let installed = self.is_installed().then(|| self.folder.join(SDK));
        installed.or(checkout.map(Into::into)).ok_or_else(|| {
            Refusal::new(format!(
                "the checkout that the programs in {} were built from is gone; `make install` or \
                 `make dist` makes a copy that needs none",
                self.folder.display()
            ))
        })
    }
}

/// The running program may be somebody else's, which uses this crate as a library.
fn programs() -> Result<PathBuf, Refusal> {
    let program = env::current_exe().unwrap_or_default();
    let own = program.parent().unwrap_or(&program);
    if program.ends_with(COMMAND) {
        return Ok(own.into());
    }
    let has_worker = |folder: &PathBuf| folder.join(WORKER).exists();
    let found = if let Some(given) = path_in(VARIABLE) {
        let found = [given.join("lib/orchestrator"), given.clone()].into_iter().find(has_worker);
        found.ok_or_else(|| format!("{VARIABLE} is {}, which has no {WORKER}", given.display()))
    } else if has_worker(&own.into()) {
        return Ok(own.into());
    } else {
        let on_path = env::var_os("PATH").unwrap_or_default();
        let mut folders = env::split_paths(&on_path)
            .filter_map(|each| Some(each.join(COMMAND).canonicalize().ok()?.parent()?.into()));
        folders.find(has_worker).ok_or_else(|| {
            format!("the orchestrator's programs are neither on the PATH nor in {VARIABLE}")
        })
    };
    found.and_then(of_this_version).map_err(Refusal::new)
}

/// The messages between supervisor and worker may change with any version.
fn of_this_version(folder: PathBuf) -> Result<PathBuf, String> {
    let (command, ours) = (folder.join(COMMAND), env!("CARGO_PKG_VERSION"));
    let output = Command::new(&command).arg("--version").output();
    let output = output.map_err(|error| format!("can't run {}: {error}", command.display()))?;
    match String::from_utf8_lossy(&output.stdout).split_whitespace().last() {
        Some(theirs) if theirs == ours => Ok(folder),
        theirs => Err(format!(
            "{} has version {}, and this program was built with the library of version {ours}",
            command.display(),
            theirs.unwrap_or("unknown")
        )),
    }
}

/// The path in an environment variable, unless that is unset or empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// A short name for `value` in the cache.
pub fn digest(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}
