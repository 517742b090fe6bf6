//! The model's parameters and buffers, and their moving average.

use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::stop::Result;

/// Sorted by name.
pub type Named = Vec<(String, Tensor)>;

pub fn tensors(named: &[(String, Tensor)]) -> Vec<&Tensor> {
    named.iter().map(|(_, tensor)| tensor).collect()
}

pub fn find<'a>(named: &'a [(String, Tensor)], name: &str) -> Option<&'a Tensor> {
    Some(&named[named.binary_search_by(|(each, _)| each.as_str().cmp(name)).ok()?].1)
}

/// A further name of a tied tensor, which is listed only under the name that sorts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alias {
    pub of: String,
    pub name: String,
}

/// The name under which a tensor is listed, and then its others. `aliases` are sorted.
pub fn names_of<'a>(listed: &'a str, aliases: &'a [Alias]) -> impl Iterator<Item = &'a str> {
    let first = aliases.partition_point(|alias| alias.of.as_str() < listed);
    let others = aliases[first..].iter().take_while(move |alias| alias.of == listed);
    [listed].into_iter().chain(others.map(|alias| alias.name.as_str()))
}

#[derive(Default)]
pub struct Weights {
    pub parameters: Named,
    pub buffers: Named,
    pub aliases: Vec<Alias>,
    /// The names of both, as the model handed them over.
    pub creation_order: Vec<String>,
    /// The buffers at the last commit. The committed state holds these too, and refreshes them.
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
