//! A phase's samples as batches and shards, in the order in which this rank works on them.

use std::iter::{from_fn, successors};
use std::ops::Range;

use orchestrator_data::order::share;

use crate::parts::{Draw, Shards};

#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub split: &'a str,
    pub draw: Draw,
    pub samples: u64,
    /// Over all the shards.
    pub size: u64,
    pub shards: Shards,
    /// How many batches a shard has before the next one's turn. `None` where a loss needs all the
    /// shards of a batch at once.
    pub in_a_row: Option<u64>,
}

/// One shard of the batch that has this start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Piece {
    pub start: u64,
    pub shard: u32,
}

impl Batches<'_> {
    /// Positions in the phase's order.
    pub fn positions(self, Piece { start, shard }: Piece) -> Range<u64> {
        share(start..(start + self.size).min(self.samples), shard, self.shards.count)
    }

    /// Its batch's, from 1.
    pub fn number(self, piece: Piece) -> u64 {
        piece.start / self.size + 1
    }

    /// `piece`, and all that follow it in the phase.
    pub fn onwards(self, piece: Piece) -> impl Iterator<Item = Piece> {
        successors(Some(piece), move |&Piece { start, shard }| {
            let (row, own) = (self.row_of(start), self.shards.own());
            match (start + self.size, shard + 1) {
                (start, _) if start < row.end => Some(Piece { start, shard }),
                (_, shard) if shard < own.end => Some(Piece { start: row.start, shard }),
                _ => (row.end < self.samples).then_some(Piece { start: row.end, shard: own.start }),
            }
        })
    }

    /// The pieces of these positions, as those that go through the model before any loss is taken.
    pub fn rounds(self, positions: Range<u64>) -> impl Iterator<Item = Vec<Piece>> {
        let first = Piece { start: positions.start, shard: self.shards.own().start };
        let mut pieces = self.onwards(first).take_while(move |piece| piece.start < positions.end);
        let each = if self.in_a_row.is_some() { 1 } else { self.shards.own().len() };
        from_fn(move || {
            Some(Vec::from_iter(pieces.by_ref().take(each))).filter(|it| !it.is_empty())
        })
    }

    /// How many of the phase's samples the work before it stands for.
    pub fn done_before(self, Piece { start, shard }: Piece) -> u64 {
        let (row, own) = (self.row_of(start), self.shards.own());
        let earlier = u64::from(shard - own.start) * (row.end - row.start) + start - row.start;
        row.start + earlier / own.len() as u64
    }

    fn row_of(self, start: u64) -> Range<u64> {
        let length = self.size.saturating_mul(self.in_a_row.unwrap_or(1));
        let first = start - start % length;
        first..first.saturating_add(length).min(self.samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_has_its_batches_in_a_row_unless_a_loss_needs_all_shards_at_once() {
        // The second of two ranks, with the last two of five shards.
        let rounds = |in_a_row, positions| {
            let (draw, shards) = (Draw::plain(0), Shards::new(Some(5), 1, 2));
            let batches = Batches { split: "", draw, samples: 25, size: 10, shards, in_a_row };
            let starts = |round: Vec<Piece>| {
                Vec::from_iter(round.iter().map(|it| batches.positions(*it).start))
            };
            Vec::from_iter(batches.rounds(positions).map(starts))
        };
        assert_eq!(rounds(Some(2), 0..20), [[6], [16], [8], [18]]);
        assert_eq!(rounds(Some(2), 20..25), [[23], [24]]);
        assert_eq!(rounds(Some(u64::MAX), 0..25), [[6], [16], [23], [8], [18], [24]]);
        assert_eq!(rounds(None, 0..20), [[6, 8], [16, 18]]);
    }
}
