//! Random state is hashed from the seed and the position, so none has to be stored.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A seed for `purpose` at `position`. Checkpoints rely on it never changing.
pub fn derive(seed: u64, purpose: &str, position: &[u64]) -> u64 {
    let start = xxh3_64_with_seed(purpose.as_bytes(), seed);
    position.iter().fold(start, |hash, part| xxh3_64_with_seed(&part.to_le_bytes(), hash))
}
