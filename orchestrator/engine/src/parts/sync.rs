//! How the ranks agree. Every rank must make the same calls in the same order.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::Tensor;

use super::gradients::{Gradients, Sums};
use super::stop::Result;
use super::weights::Weights;

/// The parameters that one stage trains.
#[derive(Default)]
pub struct Trainable {
    pub stage: usize,
    pub names: Vec<String>,
    pub parameters: Vec<Tensor>,
    /// Their indices, as their gradients are likely to come.
    pub order: Vec<usize>,
}

pub trait GradientSync {
    fn rank(&self) -> u32;

    fn world_size(&self) -> u32;

    /// Whether a signal reached any rank, as all ranks know it: they all stop at the same place.
    fn is_interrupted(&self) -> bool;

    /// Gives every rank's bytes, in rank order.
    fn all_gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Gives every rank the values that rank 0 has.
    fn broadcast(&self, weights: &Weights) -> Result<()>;

    /// Adds the gradients of `sums` to `own`. In a stage's last batch, the reduction may begin
    /// while backward goes on.
    fn backward(
        &self,
        own: &mut Gradients,
        sums: Sums,
        of: &Trainable,
        _is_last: bool,
    ) -> Result<()> {
        own.accumulate(sums, &of.parameters, |_| None)
    }

    /// False where this rank's gradients already are the sum.
    fn needs_reduction(&self) -> bool;

    /// Sums `own` over the ranks, gives all of them rank 0's `buffers`, and gathers `metadata`.
    fn reduce_bytes(
        &self,
        own: &Gradients,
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

    pub fn reduce<T: Serialize + DeserializeOwned>(
        &self,
        own: &mut Gradients,
        of: &Trainable,
        weights: &Weights,
        metadata: T,
    ) -> Result<(Gradients, Vec<T>)> {
        if self.rank() == 0 {
            weights.restore_non_finite_buffers()?;
        }
        if !self.needs_reduction() {
            return Ok((std::mem::take(own), vec![metadata]));
        }
        let buffers = super::weights::tensors(&weights.buffers);
        let (sum, ranks) =
            self.reduce_bytes(own, of, &buffers, &postcard::to_stdvec(&metadata)?)?;
        Ok((sum, decode(ranks)?))
    }
}

fn decode<T: DeserializeOwned>(ranks: Vec<Vec<u8>>) -> Result<Vec<T>> {
    ranks.iter().map(|bytes| Ok(postcard::from_bytes(bytes)?)).collect()
}
