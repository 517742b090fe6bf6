//! Which samples a rank sees, and when. Checkpoints rely on these functions never changing.

use std::ops::Range;

use orchestrator_config::seed::derive;

const ROUNDS: usize = 8;
/// Narrower halves don't mix well enough to make every order of a few samples equally likely.
const LEAST_HALF_BITS: u32 = 4;

/// A permutation of `0..len` that takes no memory: a Feistel network over the next power of
/// four, applied again until it lands below `len`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    len: u64,
    keys: Option<[u64; ROUNDS]>,
}

/// The order of one epoch's samples.
pub fn epoch_order(len: u64, seed: u64, epoch: u64, shuffle: bool) -> Order {
    if shuffle {
        Order::shuffled(len, derive(seed, "order", &[epoch]))
    } else {
        Order { len, keys: None }
    }
}

impl Order {
    pub(crate) fn shuffled(len: u64, seed: u64) -> Self {
        Self {
            len,
            keys: Some(std::array::from_fn(|round| derive(seed, "round", &[round as u64]))),
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The sample at `position`, which must be below [`len`](Self::len).
    pub fn get(&self, position: u64) -> u64 {
        assert!(position < self.len, "position {position} is past the {} samples", self.len);
        let Some(keys) = &self.keys else { return position };
        let half = (u64::BITS - (self.len - 1).leading_zeros()).div_ceil(2).max(LEAST_HALF_BITS);
        let mask = (1 << half) - 1;
        let mut value = position;
        loop {
            let (mut left, mut right) = (value >> half, value & mask);
            for key in keys {
                (left, right) = (right, left ^ (mix(right ^ key) & mask));
            }
            value = (left << half) | right;
            if value < self.len {
                return value;
            }
        }
    }
}

/// SplitMix64's finaliser.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A rank's part of a batch: contiguous and never padded. Lower ranks get the remainder.
pub fn share(batch: Range<u64>, rank: u32, world_size: u32) -> Range<u64> {
    assert!(rank < world_size, "rank {rank} is outside a world of {world_size}");
    let (rank, world_size) = (u64::from(rank), u64::from(world_size));
    let len = batch.end.saturating_sub(batch.start);
    let start_of = |rank: u64| batch.start + rank * (len / world_size) + rank.min(len % world_size);
    start_of(rank)..start_of(rank + 1)
}
