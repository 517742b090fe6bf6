//! IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian sizes and the values.

use std::sync::Arc;

use crate::source::{Bytes, Kind, Numbers, Stored};

/// Nothing if `bytes` is not IDX.
pub(super) fn open(bytes: &Arc<Bytes>, name: &str) -> Option<Result<Numbers, String>> {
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
    Some(Numbers::view(Arc::clone(bytes), start..bytes.len(), &stored, name))
}
