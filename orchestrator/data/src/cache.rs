//! What is parsed once on a machine, and then mapped by every process that needs it.
//!
//! An entry is a folder: a lock, the names of its sources, its buffers and, written last, its record.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::buffer::{self, Buffers, Spool};
use crate::error::{DataError, Result};

const LOCK: &str = "lock";
const SOURCES: &str = "sources.json";
const RECORD: &str = "record.json";
const DEFAULT_GIB: f64 = 100.0;

#[derive(Clone, Debug)]
pub struct Cache {
    pub folder: PathBuf,
    /// Of all entries together.
    pub most_bytes: u64,
    /// A table whose files are smaller is parsed by each process, which is as quick.
    pub least_bytes: u64,
}

/// What any change of a file changes: its size, its inode, and when it was written or altered.
type Stamp = (u64, u64, [i64; 4]);

#[derive(Serialize, Deserialize)]
struct Record<T> {
    stamps: Vec<Stamp>,
    lengths: BTreeMap<String, usize>,
    value: T,
}

type Made<T> = Result<(T, Buffers)>;

impl Cache {
    pub fn from_environment() -> Result<Self, DataError> {
        let path_in =
            |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        let caches = path_in("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        let caches = caches.or(env::home_dir().map(|home| home.join(".cache")));
        let usual = caches.unwrap_or_else(env::temp_dir).join("orchestrator/data");
        let gib = env::var("ORCHESTRATOR_DATA_CACHE_GIB").map_or(Ok(DEFAULT_GIB), |it| it.parse());
        let gib = gib.ok().filter(|gib| *gib >= 0.0).ok_or_else(|| {
            DataError::new("ORCHESTRATOR_DATA_CACHE_GIB must be a number of 0 or more")
        })?;
        Ok(Self {
            folder: path_in("ORCHESTRATOR_DATA_CACHE").unwrap_or(usual),
            most_bytes: (gib * f64::from(1 << 30)) as u64,
            least_bytes: 16 << 20,
        })
    }

    /// What `make` gives for these files when they are read in that `way`. One process makes it, and
    /// the others wait. The outer error says why the cache can't be used.
    pub(crate) fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        files: &[PathBuf],
        way: &str,
        make: impl FnOnce(&mut Spool) -> Made<T>,
    ) -> Result<Made<T>, Box<dyn Error>> {
        let sources: Vec<_> = files.iter().map(fs::canonicalize).collect::<Result<_, _>>()?;
        let stamps: Vec<_> = files.iter().map(|file| stamp(file)).collect::<Result<_, _>>()?;
        let sources = serde_json::to_string(&sources)?;
        let name = xxh3_128([env!("CARGO_PKG_VERSION"), way, &sources].join("\n").as_bytes());
        let entry = self.folder.join(format!("{name:032x}"));
        fs::create_dir_all(&entry)?;
        let lock = File::create(entry.join(LOCK))?;
        lock.lock()?;
        lock.set_modified(SystemTime::now())?;
        if let Some(found) = load(&entry, &stamps) {
            return Ok(Ok(found));
        }

        clear(&entry)?;
        fs::write(entry.join(SOURCES), sources)?;
        let mut spool = Spool::in_folder(&entry, self.most_bytes);
        let (value, buffers) = match make(&mut spool) {
            Ok(made) => made,
            Err(error) => {
                clear(&entry)?;
                return spool.failure.map_or(Ok(Err(error)), |why| Err(why.into()));
            }
        };
        let lengths = buffers.0.iter().map(|(name, bytes)| (name.clone(), bytes.len())).collect();
        let record = Record { stamps, lengths, value };
        fs::write(entry.join(RECORD), serde_json::to_vec(&record)?)?;
        self.evict();
        Ok(Ok((record.value, buffers)))
    }

    /// Deletes the entries whose sources are gone, and then the least recently used until all fit.
    /// A process that has one mapped keeps it.
    fn evict(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let is_ours = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|it| it.len() == 32 && hex::decode(it).is_ok())
        };
        let used =
            |entry: PathBuf| Some((entry.join(LOCK).metadata().ok()?.modified().ok()?, entry));
        let mut entries = Vec::from_iter(entries.filter(is_ours).filter_map(|it| used(it.path())));
        entries.sort();
        let mut kept = 0;
        for (_, entry) in entries.into_iter().rev() {
            let files = fs::read_dir(&entry).into_iter().flatten().flatten();
            let bytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
            let is_wanted = kept + bytes <= self.most_bytes && has_sources(&entry);
            match File::open(entry.join(LOCK)) {
                Ok(lock) if !is_wanted && lock.try_lock().is_ok() => {
                    drop(fs::remove_dir_all(entry))
                }
                _ => kept += bytes,
            }
        }
    }
}

fn stamp(path: &Path) -> std::io::Result<Stamp> {
    let file = fs::metadata(path)?;
    Ok((file.len(), file.ino(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]))
}

fn has_sources(entry: &Path) -> bool {
    let sources = serde_json::from_slice(&fs::read(entry.join(SOURCES)).unwrap_or_default());
    sources.is_ok_and(|sources: Vec<PathBuf>| sources.first().is_some_and(|file| file.exists()))
}

/// Nothing unless the entry is whole, and was made from the files as they are now.
fn load<T: DeserializeOwned>(entry: &Path, stamps: &[Stamp]) -> Option<(T, Buffers)> {
    let record: Record<T> = serde_json::from_slice(&fs::read(entry.join(RECORD)).ok()?).ok()?;
    let map = |(name, length): (String, usize)| {
        let bytes = buffer::map(&entry.join(&name)).ok().filter(|bytes| bytes.len() == length)?;
        Some((name, bytes))
    };
    let lengths = (record.stamps == stamps).then_some(record.lengths)?;
    Some((record.value, Buffers(lengths.into_iter().map(map).collect::<Option<_>>()?)))
}

/// Files are deleted, and never rewritten, since other processes may have them mapped.
fn clear(entry: &Path) -> std::io::Result<()> {
    let _ = fs::remove_file(entry.join(RECORD));
    let mut files = fs::read_dir(entry)?.flatten().filter(|file| file.file_name() != LOCK);
    files.try_for_each(|file| fs::remove_file(file.path()))
}
