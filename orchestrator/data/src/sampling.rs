//! Orders that favour some samples: by weight, by class, or both. Checkpoints rely on these
//! functions never changing.

use std::collections::BTreeMap;

use orchestrator_config::seed::derive;

use crate::order::{BlockOrder, Order, epoch_order};

/// As many draws as there are samples, each sample drawn in proportion to its weight.
///
/// The draws are evenly spaced along the summed weights, so a sample comes its expected number of
/// times, rounded up or down, and a weight that is off by rounding moves few draws, if any.
#[derive(Clone, Debug)]
pub struct Draws {
    order: Order,
    /// Takes the place of `order`.
    in_blocks: Option<BlockOrder>,
    /// The running sum of the weights; empty where all samples count alike.
    sums: Vec<f64>,
    /// Where the first draw lies, as a share of the spacing.
    offset: f64,
}

impl Draws {
    /// Without `weights`, or with only zeros, it is the epoch's ordinary order.
    pub fn new(len: u64, weights: &[f32], seed: u64, epoch: u64, shuffle: bool) -> Self {
        let add = |sum: &mut f64, weight: &f32| {
            *sum += f64::from(*weight);
            Some(*sum)
        };
        let counts = weights.iter().any(|weight| *weight > 0.0);
        let sums = if counts { weights.iter().scan(0.0, add).collect() } else { Vec::new() };
        // Never 0 or 1, which would put draws on the borders between equal weights.
        let offset = ((derive(seed, "offset", &[epoch]) >> 48) as f64 + 0.5) / 65536.0;
        Self { order: epoch_order(len, seed, epoch, shuffle), in_blocks: None, sums, offset }
    }

    #[must_use]
    pub fn in_blocks(self, in_blocks: Option<BlockOrder>) -> Self {
        Self { in_blocks, ..self }
    }

    fn get(&self, position: u64) -> u64 {
        let draw =
            self.in_blocks.as_ref().map_or_else(|| self.order.get(position), |it| it.get(position));
        let Some(total) = self.sums.last() else { return draw };
        let point = (draw as f64 + self.offset) / self.order.len() as f64 * total;
        self.sums.partition_point(|sum| *sum < point) as u64
    }
}

/// Which sample stands at each position of an epoch.
#[derive(Clone, Debug)]
pub enum Sampling {
    Drawn(Draws),
    Listed(Vec<u64>),
}

impl Sampling {
    /// Batches of `per_class` samples from each of several classes. `classes` has each sample's
    /// class; `weights`, unless empty, favour samples within their class.
    pub fn balanced(
        classes: &[i64],
        weights: &[f32],
        batch_size: u64,
        per_class: u64,
        seed: u64,
        epoch: u64,
    ) -> Self {
        let mut members: BTreeMap<i64, Vec<u64>> = BTreeMap::new();
        (0..)
            .zip(classes)
            .for_each(|(index, class)| members.entry(*class).or_default().push(index));
        let endless = |(class, members): (i64, Vec<u64>)| {
            let own = members.iter().filter_map(|index| weights.get(*index as usize).copied());
            let (len, seed) = (members.len() as u64, derive(seed, "class", &[class as u64]));
            let draws = Draws::new(len, &Vec::from_iter(own), seed, epoch, true);
            (0..len).cycle().map(move |turn| members[draws.get(turn) as usize])
        };
        let mut pools: Vec<_> = members.into_iter().map(endless).collect();
        let (count, mut list) = (pools.len() as u64, Vec::with_capacity(classes.len()));
        for position in 0..classes.len() as u64 {
            let turns =
                Order::shuffled(count, derive(seed, "classes", &[epoch, position / batch_size]));
            let class = turns.get(position % batch_size / per_class % count);
            list.extend(pools[class as usize].next());
        }
        Self::Listed(list)
    }

    /// `position` must be below the number of samples.
    pub fn get(&self, position: u64) -> u64 {
        match self {
            Self::Drawn(draws) => draws.get(position),
            Self::Listed(list) => list[position as usize],
        }
    }
}
