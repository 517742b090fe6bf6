//! `state.json`, and verifying a checkpoint against it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, train_alike};
use orchestrator_vocabulary::DataDescription;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::STATE_FILE;
use crate::progress::Progress;

/// Only a checkpoint with a [`FROZEN_FILE`](super::FROZEN_FILE) has it; the others have format 1.
pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// Of this file's text, with these digits as zeros.
    checksum: String,
    pub(super) files: BTreeMap<String, Digest>,
    #[serde(flatten)]
    pub progress: Progress,
    pub origin: Origin,
}

/// What the state was made with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The resolved experiment, as TOML.
    pub experiment: String,
    pub world_size: u32,
    pub threads: u32,
    /// Of each split's samples.
    pub fingerprints: BTreeMap<String, String>,
    /// Of the model's file and of the user's plugins, by the dotted key of each one's table.
    pub digests: BTreeMap<String, String>,
    pub data: DataDescription,
    /// What the readers learnt from train: columns, classes and statistics.
    pub fitted: serde_json::Value,
    /// All steps after this one were trained like the last. The first release didn't record it.
    pub since: u64,
    /// The training samples of each class number, where a loss is balanced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class_counts: Vec<(i64, u64)>,
}

impl Origin {
    /// The keys of the tables whose code now has another digest.
    pub fn changed_code<'a>(
        &'a self,
        digests: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = &'a String> {
        let has_changed =
            |key: &&String| digests.get(*key).is_some_and(|now| *now != self.digests[*key]);
        self.digests.keys().filter(has_changed)
    }
    /// Whether a step from the same state gives the same result with both.
    pub fn trains_like(&self, later: &Self) -> bool {
        let [Ok(then), Ok(now)] = [self, later].map(|it| Experiment::from_toml(&it.experiment))
        else {
            return false;
        };
        (self.threads, &self.digests) == (later.threads, &later.digests)
            && (self.world_size == later.world_size || now.training.shards.is_some())
            && train_alike(&then, &now)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub bytes: u64,
    xxh3: String,
}

const NO_CHECKSUM: &str = "0000000000000000";

impl Manifest {
    pub fn new(progress: Progress, origin: Origin) -> Self {
        Self { format: 1, checksum: NO_CHECKSUM.into(), files: BTreeMap::new(), progress, origin }
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn file_names(&self) -> Vec<String> {
        self.files.keys().cloned().collect()
    }

    /// Whether both stand for the same state, whichever rank wrote them.
    pub fn is_same_state(&self, other: &Self) -> bool {
        (self.progress.commit, &self.files) == (other.progress.commit, &other.files)
    }

    pub(super) fn to_sealed_json(&self) -> io::Result<String> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        Ok(text.replacen(NO_CHECKSUM, &hex(xxh3_64(text.as_bytes())), 1))
    }

    /// Reads `state.json` alone; [`Checkpoint::open`] checks the other files too.
    pub fn read(folder: &Path) -> Result<Self, OpenError> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
            checksum: Option<String>,
        }
        let damaged = |cause: String| OpenError::Damaged { path: folder.join(STATE_FILE), cause };
        let bytes = fs::read(folder.join(STATE_FILE))
            .map_err(|error| OpenError::io(folder.join(STATE_FILE), error))?;
        let text = String::from_utf8_lossy(&bytes);
        let head: Head = serde_json::from_str(&text).map_err(|error| damaged(error.to_string()))?;
        if head.format > FORMAT {
            return Err(OpenError::Newer { path: folder.to_owned(), format: head.format });
        }
        let checksum = head.checksum.unwrap_or_default();
        if hex(xxh3_64(text.replacen(&checksum, NO_CHECKSUM, 1).as_bytes())) != checksum {
            return Err(damaged("its checksum doesn't match".into()));
        }
        // It is whole, so what can't be read in it was written by a later version.
        let manifest: Self =
            serde_json::from_str(&text).map_err(|error| OpenError::Unreadable {
                path: folder.join(STATE_FILE),
                cause: io::Error::other(format!(
                    "{error}; a later orchestrator may have written it"
                )),
            })?;
        Ok(Self { checksum: NO_CHECKSUM.into(), ..manifest })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    /// Perhaps only for now, so it is no reason to fall back to an older one.
    #[error("can't read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} has format {format}, and this orchestrator reads up to {FORMAT}; upgrade it", path.display())]
    Newer { path: PathBuf, format: u32 },
}

impl OpenError {
    fn io(path: PathBuf, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Damaged { path, cause: "it is missing".into() },
            _ => Self::Unreadable { path, cause },
        }
    }
}

/// A checkpoint whose files all match their checksums.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub path: PathBuf,
    pub manifest: Manifest,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let manifest = Manifest::read(folder)?;
        for (name, expected) in &manifest.files {
            let path = folder.join(name);
            let mut hashed = Hashed::new(io::sink());
            let read = File::open(&path).and_then(|file| {
                io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hashed)
            });
            read.map_err(|error| OpenError::io(path.clone(), error))?;
            let cause = match hashed.digest() {
                found if found == *expected => continue,
                found if found.bytes == expected.bytes => "its checksum doesn't match".into(),
                found => format!("it has {} bytes instead of {}", found.bytes, expected.bytes),
            };
            return Err(OpenError::Damaged { path, cause });
        }
        Ok(Self { path: folder.to_owned(), manifest })
    }
}

fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}

/// Digests what passes through it.
pub(super) struct Hashed<W> {
    pub inner: W,
    hash: Xxh3,
    bytes: u64,
}

impl<W> Hashed<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hash: Xxh3::new(), bytes: 0 }
    }

    pub fn digest(&self) -> Digest {
        Digest { bytes: self.bytes, xxh3: hex(self.hash.digest()) }
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
