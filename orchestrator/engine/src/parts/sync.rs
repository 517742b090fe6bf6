//! How the ranks agree. Every rank must make the same calls in the same order.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Kind, Tensor};

use super::gradients::{Gradients, Sums};
use super::stop::Result;

/// The parameters that one stage trains.
#[derive(Default)]
pub struct Trainable {
    pub stage: usize,
    pub names: Vec<String>,
    pub parameters: Vec<Tensor>,
    /// Their indices, as their gradients are likely to come.
    pub order: Vec<usize>,
}

/// The type in which their gradients are added up over the shards.
pub fn kind_of_sums(parameters: &[Tensor]) -> Kind {
    let is_double = parameters.iter().any(|parameter| parameter.kind() == Kind::Double);
    if is_double { Kind::Double } else { Kind::Float }
}

/// A rank's `own` gradients are the sums of its subtrees of [`Shards`](super::Shards).
pub trait GradientSync {
    fn rank(&self) -> u32;

    fn world_size(&self) -> u32;

    /// Whether a signal reached any rank, as all ranks know it: they all stop at the same place.
    fn is_interrupted(&self) -> bool;

    /// Gives every rank's bytes, in rank order.
    fn all_gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Likewise, but only rank 0 is sure to get them.
    fn gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.all_gather_bytes(own)
    }

    /// Gives every rank the values that rank 0 has.
    fn broadcast(&self, tensors: &[&Tensor]) -> Result<()>;

    /// Adds the gradients of `sums` to `own`. If those are then all that this rank has for the
    /// stage, the reduction may begin while backward goes on.
    fn backward(
        &self,
        own: &mut Gradients,
        sums: Sums,
        of: &Trainable,
        _is_all: bool,
    ) -> Result<()> {
        own.accumulate(sums, &of.parameters, |_| None)
    }

    /// False where this rank's gradients already are the sum.
    fn needs_reduction(&self) -> bool;

    /// Starts what `reduce_bytes` ends, and waits for nothing. The sum may then come with its
    /// `p`-norms.
    fn send(&self, _own: &[Gradients], _: &Trainable, _buffers: &[&Tensor], _p: f64) -> Result<()> {
        Ok(())
    }

    /// Sums `own` over the ranks, gives all of them rank 0's `buffers`, and gathers `metadata`.
    /// The sum has no weights yet.
    fn reduce_bytes(
        &self,
        own: &[Gradients],
        of: &Trainable,
        buffers: &[&Tensor],
        metadata: &[u8],
    ) -> Result<(Gradients, Vec<Vec<u8>>)>;
}

/// The same for any value, which a rank that is alone never encodes.
impl dyn GradientSync + '_ {
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.world_size() == 1 {
            return Ok(vec![own]);
        }
        decode(self.all_gather_bytes(&postcard::to_stdvec(&own)?)?)
    }

    /// The other ranks get nothing.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        let ranks = self.gather_bytes(&postcard::to_stdvec(&own)?)?;
        decode(if self.rank() == 0 { ranks } else { Vec::new() })
    }

    pub fn reduce<T: Serialize + DeserializeOwned>(
        &self,
        own: &mut Vec<Gradients>,
        of: &Trainable,
        buffers: &[&Tensor],
        metadata: T,
    ) -> Result<(Gradients, Vec<T>)> {
        if !self.needs_reduction() {
            return Ok((own.pop().unwrap_or_default(), vec![metadata]));
        }
        let (sum, ranks) = self.reduce_bytes(own, of, buffers, &postcard::to_stdvec(&metadata)?)?;
        Ok((sum, decode(ranks)?))
    }
}

fn decode<T: DeserializeOwned>(ranks: Vec<Vec<u8>>) -> Result<Vec<T>> {
    ranks.iter().map(|bytes| Ok(postcard::from_bytes(bytes)?)).collect()
}
