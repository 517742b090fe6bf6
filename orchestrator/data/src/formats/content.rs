//! A file's content: mapped where it can be, so that all ranks share one copy.

use std::io::{self, Read};
use std::path::Path;

use crate::buffer::map;
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;

use crate::error::{DataError, Result};
use crate::limits::{BYTES_IN_MEMORY, GIB};

pub(super) fn as_stored(path: &Path) -> Result<Bytes> {
    map(path).map_err(|error| DataError::in_file(path, format!("can't be read: {error}")))
}

pub(super) fn is_gzip(stored: &[u8]) -> bool {
    stored.starts_with(&[0x1f, 0x8b])
}

/// Enough of the content to tell its format by. Reading all of it tells of any damage.
pub(super) fn head(path: &Path) -> Result<Vec<u8>> {
    let (stored, mut head) = (as_stored(path)?, Vec::new());
    let content: &mut dyn Read =
        if is_gzip(&stored) { &mut MultiGzDecoder::new(&stored[..]) } else { &mut &stored[..] };
    match content.take(512).read_to_end(&mut head) {
        Err(error) if head.is_empty() => Err(unpackable(path, error)),
        _ => Ok(head),
    }
}

fn unpackable(path: &Path, error: io::Error) -> DataError {
    DataError::in_file(path, format!("can't be unpacked: {error}"))
}

/// A gzip file is unpacked, whatever its name.
pub(super) fn whole(path: &Path, progress: &dyn Fn()) -> Result<Bytes> {
    let stored = as_stored(path)?;
    if !is_gzip(&stored) {
        return Ok(stored);
    }
    unpack(|| MultiGzDecoder::new(&stored[..]), progress)
        .map(|(bytes, _)| bytes)
        .map_err(|error| unpackable(path, error))
}

/// Memory follows what the stream really holds, not what a header claims. A long one is measured
/// before it is kept, so one past the limit is refused in little memory. Also gives the stream,
/// read to its end.
pub(super) fn unpack<R: Read>(open: impl Fn() -> R, progress: &dyn Fn()) -> io::Result<(Bytes, R)> {
    const PIECE: u64 = 16 << 20;
    const KEPT_UNMEASURED: u64 = 256 << 20;
    let (mut stream, mut bytes, mut length) = (open(), Vec::new(), 0);
    while let read @ 1.. = stream.by_ref().take(PIECE).read_to_end(&mut bytes)? {
        length += read as u64;
        if length > BYTES_IN_MEMORY {
            let message = format!("it holds more than {GIB} GiB; store it uncompressed");
            return Err(io::Error::other(message));
        }
        if length > KEPT_UNMEASURED {
            bytes.clear();
        }
        progress();
    }
    if length > KEPT_UNMEASURED {
        (stream, bytes) = (open(), Vec::new());
        bytes.try_reserve_exact(length as usize).map_err(|_| {
            let size = length >> 20;
            io::Error::other(format!("its {size} MiB don't fit in memory; store it uncompressed"))
        })?;
        while stream.by_ref().take(PIECE).read_to_end(&mut bytes)? > 0 {
            progress();
        }
    }
    bytes.shrink_to_fit();
    Ok((bytes.into(), stream))
}
