//! Values that are written once, to memory or to a folder of the cache, and then only read.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, cast_slice};
use bytes::Bytes;
use memmap2::Mmap;

use crate::error::{DataError, Result};
use crate::limits::{BYTES_IN_MEMORY, GIB};

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer, and each rank would get a part of what it sent.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: the map is read-only and any bytes are valid in it. The docs tell users not to
    // rewrite a data file in place during a run, which is the one thing that can't be checked.
    Ok(Bytes::from_owner(unsafe { Mmap::map(&file)? }))
}

/// Both a map and a block from `malloc` are aligned for any number.
#[derive(Clone, Default)]
pub(crate) struct Buffer<T>(Bytes, PhantomData<T>);

impl<T> From<Bytes> for Buffer<T> {
    fn from(bytes: Bytes) -> Self {
        Self(bytes, PhantomData)
    }
}

impl<T: Pod> From<&[T]> for Buffer<T> {
    fn from(values: &[T]) -> Self {
        Bytes::copy_from_slice(cast_slice(values)).into()
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        if self.0.is_empty() { &[] } else { cast_slice(&self.0) }
    }
}

/// By name. One that nothing was written to is empty.
#[derive(Default)]
pub(crate) struct Buffers(pub BTreeMap<String, Bytes>);

impl Buffers {
    pub fn get<T: From<Bytes>>(&self, name: &str) -> T {
        self.0.get(name).cloned().unwrap_or_default().into()
    }
}

enum Sink {
    Memory(Vec<u8>),
    File(BufWriter<File>),
}

/// Where buffers are written.
pub(crate) struct Spool {
    folder: Option<PathBuf>,
    most_bytes: u64,
    bytes: u64,
    sinks: BTreeMap<String, Sink>,
    /// Why the folder couldn't take them, which is no fault of the data.
    pub failure: Option<String>,
}

impl Spool {
    pub fn in_memory() -> Self {
        let sinks = BTreeMap::new();
        Self { folder: None, most_bytes: BYTES_IN_MEMORY, bytes: 0, sinks, failure: None }
    }

    pub fn in_folder(folder: &Path, most_bytes: u64) -> Self {
        Self { folder: Some(folder.into()), most_bytes, ..Self::in_memory() }
    }

    pub fn len(&self) -> u64 {
        self.bytes
    }

    /// Refuses the table at `path` if it would take so many bytes in all.
    pub fn check_room(&mut self, bytes: u64, path: &Path) -> Result<()> {
        match self.folder {
            _ if bytes <= self.most_bytes => Ok(()),
            Some(_) => Err(self.fail("it is larger than ORCHESTRATOR_DATA_CACHE_GIB allows")),
            None => Err(DataError::in_file(
                path,
                format!("a table that isn't in the cache may take {GIB} GiB in memory"),
            )),
        }
    }

    pub fn write<T: Pod>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let bytes: &[u8] = cast_slice(values);
        if bytes.is_empty() {
            return Ok(());
        }
        self.bytes += bytes.len() as u64;
        self.append(name, bytes).map_err(|error| self.fail(error))
    }

    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let sink = match (self.sinks.entry(name.to_owned()), &self.folder) {
            (Entry::Occupied(sink), _) => sink.into_mut(),
            (Entry::Vacant(sink), None) => sink.insert(Sink::Memory(Vec::new())),
            (Entry::Vacant(sink), Some(folder)) => {
                sink.insert(Sink::File(BufWriter::new(File::create_new(folder.join(name))?)))
            }
        };
        match sink {
            Sink::Memory(memory) => memory.write_all(bytes),
            Sink::File(file) => file.write_all(bytes),
        }
    }

    /// Moves all that has been written into `buffers`.
    pub fn finish(&mut self, buffers: &mut Buffers) -> Result<()> {
        let folder = self.folder.clone().unwrap_or_default();
        for (name, sink) in std::mem::take(&mut self.sinks) {
            let bytes = match sink {
                Sink::Memory(memory) => Ok(memory.into()),
                // Unsynced, it could come back from a power cut as zeros.
                Sink::File(mut file) => file
                    .flush()
                    .and_then(|()| file.get_ref().sync_data())
                    .and_then(|()| map(&folder.join(&name))),
            };
            buffers.0.insert(name, bytes.map_err(|error| self.fail(error))?);
        }
        Ok(())
    }

    fn fail(&mut self, why: impl ToString) -> DataError {
        DataError::new(self.failure.insert(why.to_string()).clone())
    }
}
