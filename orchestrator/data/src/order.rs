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

/// Runs of samples that are cheap to read together, and how many of them can be at hand at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// Where each starts, and where the last one ends.
    bounds: Vec<u64>,
    in_a_window: usize,
}

impl Blocks {
    /// `starts` must not decrease.
    pub fn new(starts: impl Iterator<Item = u64>, len: u64, in_a_window: usize) -> Self {
        let mut bounds = Vec::from_iter([0].into_iter().chain(starts).chain([len]));
        bounds.dedup();
        Self { bounds, in_a_window }
    }

    pub(crate) fn digest(&self) -> u64 {
        derive(self.in_a_window as u64, "blocks", &self.bounds)
    }

    /// The blocks are shuffled and cut into windows, within which their samples are shuffled.
    pub fn order(&self, seed: u64, epoch: u64) -> BlockOrder {
        let (count, seed) = (self.bounds.len() - 1, derive(seed, "blocks", &[epoch]));
        let (order, mut blocks, mut len) = (Order::shuffled(count as u64, seed), Vec::new(), 0);
        for block in (0..order.len()).map(|place| order.get(place) as usize) {
            blocks.push((len, self.bounds[block]));
            len += self.bounds[block + 1] - self.bounds[block];
        }
        // Even windows, since a short last one would end the epoch on few blocks.
        let windows = count.div_ceil(self.in_a_window);
        let start = |window: usize| blocks.get(window * count / windows).map_or(len, |it| it.0);
        let window = |number: usize| {
            let (start, end) = (start(number), start(number + 1));
            (start, Order::shuffled(end - start, derive(seed, "window", &[number as u64])))
        };
        BlockOrder { windows: (0..windows).map(window).collect(), blocks }
    }
}

/// A permutation that reads few blocks at a time.
#[derive(Clone, Debug)]
pub struct BlockOrder {
    /// Each one's first position, and its order.
    windows: Vec<(u64, Order)>,
    /// Each one's first position before the windows are shuffled, and its first sample.
    blocks: Vec<(u64, u64)>,
}

impl BlockOrder {
    pub fn get(&self, position: u64) -> u64 {
        let (start, order) = &self.windows[self.windows.partition_point(|it| it.0 <= position) - 1];
        let position = start + order.get(position - start);
        let (start, first) = self.blocks[self.blocks.partition_point(|it| it.0 <= position) - 1];
        first + position - start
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
