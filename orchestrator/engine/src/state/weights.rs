//! The model's parameters and buffers, and their moving average.

use orchestrator_abi::{Value, topic};
use orchestrator_loader::Exchange;
use orchestrator_plugin::boundary::{adopt, dtype_of, lend};
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use crate::stop::Result;

/// Sorted by name.
pub type Named = Vec<(String, Tensor)>;

pub fn tensors(named: &[(String, Tensor)]) -> Vec<&Tensor> {
    named.iter().map(|(_, tensor)| tensor).collect()
}

/// What a plugin gets for `name`, or for none.
pub fn shared<'a>(named: &'a [(String, Tensor)], name: &str) -> Option<Value<'a>> {
    match name {
        "" => Some(Value::texts(named.iter().map(|(name, _)| name))),
        _ => named
            .binary_search_by(|(each, _)| each.as_str().cmp(name))
            .ok()
            .map(|index| lend(&named[index].1)),
    }
}

#[derive(Default)]
pub struct Weights {
    pub parameters: Named,
    pub buffers: Named,
    /// The names of both, as the model handed them over.
    pub creation_order: Vec<String>,
    /// The buffers at the last commit. The vault holds these too, and refreshes them.
    pub committed_buffers: Vec<Tensor>,
    /// Empty without `training.ema`.
    pub averaged: Named,
}

impl Weights {
    pub fn all(&self) -> impl Iterator<Item = &(String, Tensor)> {
        self.parameters.iter().chain(&self.buffers)
    }

    pub fn keep_buffers(&mut self) {
        self.committed_buffers =
            self.buffers.iter().map(|(_, buffer)| buffer.detach().copy()).collect();
    }

    pub fn restore_buffers(&self) -> Result<()> {
        Ok(foreach::copy(&tensors(&self.buffers), &self.committed_buffers)?)
    }

    /// Batch norm over a single sample, for one, would poison its running variance for good.
    pub fn restore_non_finite_buffers(&self) -> Result<()> {
        let floats = self.buffers.iter().map(|(_, live)| live).zip(&self.committed_buffers);
        let floats: Vec<_> = floats.filter(|(live, _)| live.is_floating_point()).collect();
        if !foreach::all_finite(&floats.iter().map(|(live, _)| *live).collect::<Vec<_>>())? {
            for (live, committed) in floats {
                if !foreach::all_finite(&[live])? {
                    foreach::copy(&[live], &[committed])?;
                }
            }
        }
        Ok(())
    }

    pub fn start_averaging(&mut self) {
        self.averaged = self
            .parameters
            .iter()
            .map(|(name, live)| (name.clone(), live.detach().copy()))
            .collect();
    }

    /// As PyTorch's `AveragedModel`: the first step's parameters are taken as they are.
    pub fn average(&self, decay: f64, step: u64) -> Result<()> {
        let weight = if step == 1 { 1.0 } else { 1.0 - decay };
        Ok(foreach::lerp(&tensors(&self.averaged), &tensors(&self.parameters), weight)?)
    }
}

/// Collects what a plugin's constructor hands over.
impl Exchange for Weights {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        shared(&self.parameters, name).filter(|_| topic == topic::PARAMETER)
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        let Some(tensor) = value.tensor.map(adopt) else { return Ok(()) };
        if self.all().any(|(each, _)| each == name) {
            return Err(format!("two tensors are named `{name}`"));
        }
        if dtype_of(tensor.kind()).is_none() {
            return Err(format!("`{name}` is {:?}, which a checkpoint can't hold", tensor.kind()));
        }
        let named = match topic {
            topic::PARAMETER => &mut self.parameters,
            topic::BUFFER => &mut self.buffers,
            _ => return Ok(()),
        };
        self.creation_order.push(name.to_owned());
        named.insert(
            named.partition_point(|(each, _)| each.as_str() < name),
            (name.to_owned(), tensor),
        );
        Ok(())
    }
}
