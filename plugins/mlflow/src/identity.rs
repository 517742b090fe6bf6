//! What ties a folder to its entry: a random id, kept in a file and given to the entry as a tag.
//!
//! MLflow's own id wouldn't do: the answer that brings it may be lost after the entry is made.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use orchestrator_plugin_base::{Context, Result};

/// While it lives, no other process has the same.
pub struct Identity {
    /// Only letters and digits, so it is safe in a search's filter.
    pub id: String,
    pub since: SystemTime,
    _locked: File,
}

impl Identity {
    pub fn lock(path: &Path) -> Result<Self> {
        let open = || -> io::Result<Self> {
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            // Some cluster file systems are mounted without locks.
            let _ = file.lock();
            let mut id = io::read_to_string(&file)?;
            id.retain(|character| character.is_ascii_alphanumeric());
            if id.is_empty() {
                let random = || RandomState::new().hash_one(SystemTime::now());
                id = format!("{:016x}{:016x}", random(), random());
                file.write_all(format!("{id}\n").as_bytes())?;
            }
            Ok(Self { id, since: file.metadata()?.modified()?, _locked: file })
        };
        open().with_context(|| format!("can't write {}", path.display()))
    }
}
