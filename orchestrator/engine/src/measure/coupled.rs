//! A loss that couples the samples of a batch needs them all, however they were shared out. Each
//! shard computes the one global loss, with only its own rows in the graph.

use orchestrator_store::array::Column;
use orchestrator_toolbox::loss::Terms;
use tch::Tensor;

use crate::parts::{Field, GradientSync, Result};

/// The outputs and targets of the shards before one, and of those after it.
#[derive(Default)]
pub struct Others([Vec<[Tensor; 2]>; 2]);

pub struct WholeBatch {
    pub output: Tensor,
    pub target: Tensor,
    own_start: i64,
    own_count: i64,
}

/// For each of this rank's shards, given its output and target if it has any.
pub fn exchange(sync: &dyn GradientSync, own: &[Option<[&Tensor; 2]>]) -> Result<Vec<Others>> {
    let column = |tensor: &Tensor| Field::Tensor(tensor.shallow_clone()).to_column();
    let sent = own.iter().flatten().filter(|_| sync.world_size() > 1);
    let sent = sent.map(|[output, target]| Ok([column(output)?, column(target)?]));
    let ranks: Vec<Vec<[Column; 2]>> = sync.all_gather(sent.collect::<Result<_>>()?)?;

    let mut outer = Others::default();
    for (rank, pairs) in (0..).zip(ranks).filter(|(rank, _)| *rank != sync.rank()) {
        for pair in pairs {
            if let [Field::Tensor(output), Field::Tensor(target)] = transposed(pair)? {
                outer.0[usize::from(rank > sync.rank())].push([output, target]);
            }
        }
    }
    let detached = |pair: [&Tensor; 2]| pair.map(Tensor::detach);
    let others_of = |at: usize| {
        let [before, after] = outer.0.each_ref().map(|pairs| pairs.iter().map(<[_; 2]>::each_ref));
        let before = before.chain(own[..at].iter().flatten().copied());
        let after = own[at + 1..].iter().flatten().copied().chain(after);
        Others([before.map(detached).collect(), after.map(detached).collect()])
    };
    Ok((0..own.len()).map(others_of).collect())
}

fn transposed([output, target]: [Column; 2]) -> Result<[Field; 2]> {
    Ok([Field::from_column(output)?, Field::from_column(target)?])
}

impl Others {
    pub fn around(&self, own: [&Tensor; 2]) -> Result<WholeBatch> {
        let [before, after] = &self.0;
        let whole = |part: usize| {
            let moved = |pair: &[Tensor; 2]| pair[part].to_device(own[part].device());
            let all = before.iter().map(moved).chain([own[part].shallow_clone()]);
            Tensor::f_cat(&Vec::from_iter(all.chain(after.iter().map(moved))), 0)
        };
        let own_start = before.iter().map(|[output, _]| output.size()[0]).sum();
        Ok(WholeBatch {
            output: whole(0)?,
            target: whole(1)?,
            own_start,
            own_count: own[0].size()[0],
        })
    }
}

impl WholeBatch {
    /// So that each sample's term and weight is counted by one shard.
    pub fn own_part(&self, terms: &Terms) -> Result<Terms> {
        let own = |tensor: &Tensor| tensor.f_narrow(0, self.own_start, self.own_count);
        Ok(Terms {
            values: own(&terms.values)?,
            weights: terms.weights.as_ref().map(own).transpose()?,
        })
    }
}
