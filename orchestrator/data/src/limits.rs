//! The sizes past which input is refused. `docs/data.md` states them.

/// Row numbers are kept as `u32`.
pub const SAMPLES: u64 = 4_000_000_000;
pub const VALUES_PER_SAMPLE: u64 = 1 << 28;
pub const COLUMNS: usize = 1_000_000;
pub const CLASSES: usize = 1_000_000;
pub const CATEGORIES: usize = 10_000;
/// What a compressed file or array may unpack to, and what a table may take outside the cache.
pub const GIB: u64 = 8;
pub const BYTES_IN_MEMORY: u64 = GIB << 30;
/// What NumPy itself allows by default.
pub const NPY_HEADER_BYTES: usize = 10_000;
pub const IMAGE_BYTES: u64 = 512 << 20;

pub fn past_image_bytes() -> String {
    format!("it is past the limit of {} MiB", IMAGE_BYTES >> 20)
}

/// The number of values in `shape`, unless no sample may be that large.
pub fn values_in(shape: &[usize]) -> Option<usize> {
    let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))?;
    (count as u64 <= VALUES_PER_SAMPLE).then_some(count)
}
