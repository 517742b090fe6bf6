//! A file's content: mapped where it can be, so that all ranks share one copy.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use memmap2::Mmap;

use crate::error::{DataError, Result};
use crate::limits;

pub(crate) enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
    Floats(Vec<f32>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
            Self::Floats(floats) => bytemuck::cast_slice(floats),
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Bytes {
    /// A gzip file is unpacked, whatever its name.
    pub fn open(path: &Path, progress: &dyn Fn()) -> Result<Self> {
        Self::as_stored(path)?.unpacked(path, progress)
    }

    pub fn as_stored(path: &Path) -> Result<Self> {
        Self::map(path).map_err(|error| DataError::in_file(path, format!("can't be read: {error}")))
    }

    pub fn unpacked(self, path: &Path, progress: &dyn Fn()) -> Result<Self> {
        if !self.starts_with(&[0x1f, 0x8b]) {
            return Ok(self);
        }
        Self::unpack(MultiGzDecoder::new(&self[..]), progress)
            .map_err(|error| DataError::in_file(path, format!("can't be unpacked: {error}")))
    }

    #[allow(unsafe_code)]
    fn map(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer, and each rank would get a part of what it sent.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        // SAFETY: the map is read-only and any bytes are valid in it. The docs tell users not to
        // rewrite a data file in place during a run, which is the one thing that can't be checked.
        Ok(Self::Mapped(unsafe { Mmap::map(&file)? }))
    }

    /// Memory grows with what the stream really holds, not with what a header claims.
    pub fn unpack(mut stream: impl Read, progress: &dyn Fn()) -> io::Result<Self> {
        const PIECE: u64 = 16 << 20;
        let mut bytes = Vec::new();
        while stream.by_ref().take(PIECE).read_to_end(&mut bytes)? > 0 {
            if bytes.len() as u64 > limits::BYTES_IN_MEMORY {
                let most = limits::BYTES_IN_MEMORY >> 30;
                return Err(io::Error::other(format!(
                    "it holds more than {most} GiB; store it uncompressed"
                )));
            }
            progress();
        }
        bytes.shrink_to_fit();
        Ok(Self::Owned(bytes))
    }
}
