//! IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian sizes and the values.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::GzDecoder;

use super::content;
use crate::limits;
use crate::source::{Kind, Numbers, Stored};

const LONGEST_HEADER: u64 = 4 + 4 * u8::MAX as u64;

pub(super) fn is_idx(head: &[u8]) -> bool {
    header(head).is_some()
}

/// Nothing if `bytes` is not IDX.
pub(super) fn open(bytes: &Bytes, name: &str) -> Option<Result<Numbers, String>> {
    Some(
        header(bytes)?
            .and_then(|(stored, start)| Numbers::view(bytes.slice(start..), &stored, name)),
    )
}

/// Unpacks no more of a gzipped file of integers than its first `rows` samples. Nothing if it is
/// any other file, or looks damaged: reading all of it then tells what is wrong.
pub(super) fn open_first(
    packed: &[u8],
    rows: u64,
    name: &str,
    progress: &dyn Fn(),
) -> Option<Numbers> {
    let unpack =
        |length| Some(content::unpack(|| GzDecoder::new(packed).take(length), progress).ok()?.0);
    let (mut stored, start) = header(&unpack(LONGEST_HEADER)?)?.ok()?;
    let length = |stored: &Stored| {
        let values = stored.shape.iter().try_fold(1_u64, |all, size| all.checked_mul(*size))?;
        values.checked_mul(stored.kind.size() as u64)?.checked_add(start as u64)
    };
    // A gzip file ends with its content's length, so one that is cut short still shows.
    let is_whole = length(&stored)? == u64::from(u32::from_le_bytes(*packed.last_chunk()?));
    let len = std::mem::replace(stored.shape.first_mut()?, rows);
    // Floats are all searched for missing values.
    if !is_whole || stored.kind.is_float() || len <= rows || len > limits::SAMPLES {
        return None;
    }
    let values = unpack(length(&stored)?)?.split_off(start);
    let mut first = Numbers::view(values, &stored, name).ok()?;
    first.len = len as usize;
    Some(first)
}

/// What the header says, and its length.
fn header(bytes: &[u8]) -> Option<Result<(Stored, usize), String>> {
    let &[0, 0, code, rank] = bytes.first_chunk()? else { return None };
    let kind = match code {
        0x08 => Kind::U8,
        0x09 => Kind::I8,
        0x0b => Kind::I16,
        0x0c => Kind::I32,
        0x0d => Kind::F32,
        0x0e => Kind::F64,
        _ => return None,
    };
    let start = 4 + 4 * usize::from(rank);
    let Some(sizes) = bytes.get(4..start) else {
        return Some(Err("the header is truncated".into()));
    };
    let shape = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size).into()).collect();
    let stored = Stored { kind, big_endian: true, column_major: false, shape };
    Some(Ok((stored, start)))
}
