//! Every batch is cut into shards, and every rank computes a run of them.
//!
//! Sums over the shards follow one binary tree. A rank adds up only whole subtrees by itself, so
//! the bits don't depend on who has which shard.

use std::ops::Range;

use orchestrator_collectives::{Order, halves};
use orchestrator_data::order::share;

#[derive(Clone, Copy)]
pub struct Shards {
    pub count: u32,
    /// Otherwise there is one for each rank, and a backend may add in its own order.
    pub are_fixed: bool,
    rank: u32,
    world_size: u32,
}

impl Shards {
    pub fn new(fixed: Option<u32>, rank: u32, world_size: u32) -> Self {
        Self { count: fixed.unwrap_or(world_size), are_fixed: fixed.is_some(), rank, world_size }
    }

    pub fn own(self) -> Range<u32> {
        self.of(self.rank)
    }

    /// Rank 0 has as many as any.
    pub fn of(self, rank: u32) -> Range<u32> {
        let shards = share(0..self.count.into(), rank, self.world_size);
        shards.start as u32..shards.end as u32
    }

    /// Whether one node of the tree adds up just these shards.
    pub fn is_subtree(self, shards: &Range<u32>) -> bool {
        self.subtrees(shards).len() == 1
    }

    /// Each rank's terms are its subtrees.
    pub fn order(self) -> Order {
        let terms = Vec::from_iter((0..self.world_size).map(|rank| self.subtrees(&self.of(rank))));
        Order::halving(0..self.count, &|shards| {
            let row = |terms: &Vec<_>| terms.iter().position(|term| term == shards);
            (0..).zip(&terms).find_map(|(rank, terms)| Some(Order::Term { rank, row: row(terms)? }))
        })
    }

    /// The fewest that make up these shards, from left to right.
    fn subtrees(self, shards: &Range<u32>) -> Vec<Range<u32>> {
        let (mut found, mut unseen) = (Vec::new(), Vec::from([0..self.count; 1]));
        while let Some(node) = unseen.pop() {
            if shards.start <= node.start && node.end <= shards.end {
                found.push(node);
            } else if shards.start < node.end && node.start < shards.end {
                unseen.extend(halves(&node).into_iter().rev());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the ranks' terms written out down to the shards.
    fn written(order: &Order, shards: Shards) -> String {
        match order {
            Order::Sum(parts) => {
                format!("({}+{})", written(&parts[0], shards), written(&parts[1], shards))
            }
            Order::Term { rank, row } => subtree(&shards.subtrees(&shards.of(*rank as u32))[*row]),
        }
    }

    fn subtree(shards: &Range<u32>) -> String {
        match halves(shards) {
            [only, none] if none.is_empty() => only.start.to_string(),
            [left, right] => format!("({}+{})", subtree(&left), subtree(&right)),
        }
    }

    #[test]
    fn any_number_of_ranks_adds_in_one_order() {
        assert_eq!(subtree(&(0..5)), "(((0+1)+2)+(3+4))");
        for count in 1..=24 {
            for world_size in 1..=count {
                let shards = Shards::new(Some(count), 0, world_size);
                assert_eq!(written(&shards.order(), shards), subtree(&(0..count)));
            }
            assert_eq!(Shards::new(Some(count), 0, count).order(), Order::of_ranks(count));
        }
    }
}
