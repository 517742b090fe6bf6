//! A loss that couples the samples of a batch needs them all, however they were shared out. Each
//! rank computes the one global loss, with only its own rows in the graph.

use orchestrator_store::array::Column;
use orchestrator_toolbox::loss::Terms;
use tch::Tensor;

use crate::parts::{Field, GradientSync, Result};

pub struct WholeBatch {
    pub output: Tensor,
    pub target: Tensor,
    own_start: i64,
    own_count: i64,
}

/// `None` on a rank that has no rows of its own.
pub fn join(
    sync: &dyn GradientSync,
    own: Option<(&Tensor, &Tensor)>,
) -> Result<Option<WholeBatch>> {
    let column = |tensor: &Tensor| Field::Tensor(tensor.shallow_clone()).to_column();
    let sent = own
        .filter(|_| sync.world_size() > 1)
        .map(|(output, target)| Result::<_>::Ok([column(output)?, column(target)?]));
    let ranks: Vec<Option<[Column; 2]>> = sync.all_gather(sent.transpose()?)?;
    let Some((own_output, own_target)) = own else { return Ok(None) };

    let received = |column, like: &Tensor| {
        Result::<_>::Ok(
            Field::from_column(column)?.tensor().map(|rows| rows.to_device(like.device())),
        )
    };
    let (mut outputs, mut targets, mut own_start) = (Vec::<Tensor>::new(), Vec::new(), 0);
    for (rank, columns) in (0..).zip(ranks) {
        if rank == sync.rank() {
            own_start = outputs.iter().map(|output| output.size()[0]).sum();
            outputs.push(own_output.shallow_clone());
            targets.push(own_target.shallow_clone());
        } else if let Some([output, target]) = columns {
            outputs.extend(received(output, own_output)?);
            targets.extend(received(target, own_target)?);
        }
    }
    let (output, target) = (Tensor::f_cat(&outputs, 0)?, Tensor::f_cat(&targets, 0)?);
    Ok(Some(WholeBatch { output, target, own_start, own_count: own_output.size()[0] }))
}

impl WholeBatch {
    /// So that each sample's term and weight is counted by one rank.
    pub fn own_part(&self, terms: &Terms) -> Result<Terms> {
        let own = |tensor: &Tensor| tensor.f_narrow(0, self.own_start, self.own_count);
        Ok(Terms {
            values: own(&terms.values)?,
            weights: terms.weights.as_ref().map(own).transpose()?,
        })
    }
}
