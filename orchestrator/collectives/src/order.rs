//! The order in which a sum adds its terms, which decides how it rounds.

use std::ops::Range;

/// A binary tree. Each rank has its terms as the rows of a matrix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Term { rank: usize, row: usize },
    Sum(Box<[Order; 2]>),
}

/// The two children of a node that adds up these leaves.
pub fn halves(leaves: &Range<u32>) -> [Range<u32>; 2] {
    let middle = leaves.start + (leaves.end - leaves.start).div_ceil(2);
    [leaves.start..middle, middle..leaves.end]
}

impl Order {
    /// Halves `leaves` until `term` knows who has their sum.
    pub fn halving(leaves: Range<u32>, term: &impl Fn(&Range<u32>) -> Option<Self>) -> Self {
        let parts = || Box::new(halves(&leaves).map(|half| Self::halving(half, term)));
        term(&leaves).unwrap_or_else(|| Self::Sum(parts()))
    }

    /// For one term from each rank.
    pub fn of_ranks(world_size: u32) -> Self {
        let term = |ranks: &Range<u32>| Self::Term { rank: ranks.start as usize, row: 0 };
        Self::halving(0..world_size, &|ranks| (ranks.len() == 1).then(|| term(ranks)))
    }

    /// The most that a rank has.
    pub fn rows(&self) -> usize {
        match self {
            Self::Term { row, .. } => row + 1,
            Self::Sum(parts) => parts[0].rows().max(parts[1].rows()),
        }
    }

    /// Each as the row and rank of a term, and then of the one to add to it. The first term ends as
    /// the whole sum. It is empty for two terms, which commute, so that any sum will do.
    pub(crate) fn additions(&self) -> Vec<[i64; 4]> {
        fn list(order: &Order, additions: &mut Vec<[i64; 4]>) -> [i64; 2] {
            match order {
                Order::Term { rank, row } => [*row as i64, *rank as i64],
                Order::Sum(parts) => {
                    let [to, more] = [0, 1].map(|half| list(&parts[half], additions));
                    additions.push([to[0], to[1], more[0], more[1]]);
                    to
                }
            }
        }
        let mut additions = Vec::new();
        list(self, &mut additions);
        if additions.len() > 1 { additions } else { Vec::new() }
    }
}
