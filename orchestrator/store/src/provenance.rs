//! `provenance.json`: the commands that made a run, and what each ran with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{naming, replace_file};
use crate::json;
use crate::run_dir::RunDir;

/// Its texts hold no URL's password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The oldest first.
    pub invocations: Vec<Invocation>,
}

/// What only the workers can tell stays empty if they never got ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The working directory.
    pub directory: String,
    /// When it began: RFC 3339, in UTC.
    pub time: String,
    /// The step that it started from.
    pub step: u64,
    /// The settings in which the steps after `step` differ from those before.
    pub changes: Vec<SettingChange>,
    /// Of `orchestrator`, `libtorch` and, where it hosts the workers, `python`.
    pub versions: BTreeMap<String, String>,
    /// The versions of the Python packages beside PyTorch, where Python hosts the workers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    /// One for each rank of node 0.
    pub devices: Vec<String>,
    pub world_size: u32,
    /// Of each rank.
    pub threads: u32,
    /// Of each split's samples.
    pub fingerprints: BTreeMap<String, String>,
    pub git: Option<Git>,
    /// What a later version wrote, which a resume by this one must keep.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

/// `null` stands for a key that isn't set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    /// Dotted.
    pub key: String,
    pub old: Value,
    pub new: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Git {
    /// The top of the working tree.
    pub repository: PathBuf,
    pub commit: String,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
    /// The file with those differences, relative to the run's folder.
    pub patch: Option<String>,
    /// Whether the patch lacks some of them, or has a secret hidden.
    pub patch_is_partial: bool,
}

impl Provenance {
    /// A run without the file, such as one of the first release, has no invocations. A damaged
    /// file is an error of the kind [`io::ErrorKind::InvalidData`].
    pub fn read(run_dir: &RunDir) -> io::Result<Self> {
        let path = run_dir.provenance();
        let damaged = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read.and_then(|json| serde_json::from_slice(&json).map_err(damaged)),
        }
        .map_err(naming(&path))
    }

    pub fn write(&self, run_dir: &RunDir) -> io::Result<()> {
        replace_file(&run_dir.provenance(), &(json::to_indented(self)? + "\n"))
    }
}

impl Invocation {
    /// One that begins now.
    pub fn now() -> Self {
        Self { time: format!("{:.0}", jiff::Timestamp::now()), ..Self::default() }
    }
}
