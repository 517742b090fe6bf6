//! The model's parameters and buffers, and their moving average.

use orchestrator_abi::{Value, topic};
use orchestrator_loader::Exchange;
use orchestrator_plugin::boundary::{adopt, dtype_of, lend};
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::Fit;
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

/// A further name of a tied tensor, which is listed only under the name that sorts first.
#[derive(Clone)]
pub struct Alias {
    name: String,
    of: String,
}

/// The name under which a tensor is listed, and then its others.
pub fn names_of<'a>(listed: &'a str, aliases: &'a [Alias]) -> impl Iterator<Item = &'a str> {
    let others = aliases.iter().filter(move |alias| alias.of == listed);
    [listed].into_iter().chain(others.map(|alias| alias.name.as_str()))
}

#[derive(Default)]
pub struct Weights {
    pub parameters: Named,
    pub buffers: Named,
    pub aliases: Vec<Alias>,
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

    /// The name under which the tensor of this name is listed.
    pub fn listed_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.iter().find(|alias| alias.name == name).map_or(name, |alias| &alias.of)
    }

    /// For a file that must have every tensor, and no other.
    pub fn exact_fit(&self) -> Fit<'_> {
        Fit { aliases: &self.aliases, ..Fit::default() }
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
        if self.all().any(|(each, _)| each == self.listed_name(name)) {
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
        let mut name = name.to_owned();
        // Names come in any order, and every rank must list a tied tensor under the same one.
        if let Some(index) = named.iter().position(|(_, other)| are_tied(&tensor, other)) {
            let (mut other, _) = named.remove(index);
            if other < name {
                std::mem::swap(&mut name, &mut other);
            }
            for alias in self.aliases.iter_mut().filter(|alias| alias.of == other) {
                alias.of.clone_from(&name);
            }
            self.aliases.push(Alias { name: other, of: name.clone() });
        }
        named.insert(named.partition_point(|(each, _)| *each < name), (name, tensor));
        Ok(())
    }
}

fn are_tied(a: &Tensor, b: &Tensor) -> bool {
    a.data_ptr() == b.data_ptr()
        && a.numel() > 0
        && a.is_set_to(b)
        && (a.kind(), a.requires_grad()) == (b.kind(), b.requires_grad())
}
