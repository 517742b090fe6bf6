//! The model's parameters and buffers, and their moving average.

use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::gpus::Gpus;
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

fn is_large(buffer: &Tensor) -> bool {
    buffer.numel() >= 1 << 16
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

    pub fn all_tensors(&self) -> Vec<&Tensor> {
        self.all().map(|(_, tensor)| tensor).collect()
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

    /// Those that ride with every step's gradients. Large ones are mostly masks and tables that
    /// never change.
    pub fn small_buffers(&self) -> Vec<&Tensor> {
        self.buffers.iter().map(|(_, buffer)| buffer).filter(|buffer| !is_large(buffer)).collect()
    }

    /// Each large buffer's index, and a download of whether it has changed since the last commit.
    pub fn compare_large_buffers(&self, gpus: &Gpus) -> Result<Vec<(usize, Tensor)>> {
        let pairs = self.buffers.iter().zip(&self.committed_buffers).enumerate();
        let large = pairs.filter(|(_, (_, committed))| is_large(committed));
        large
            .map(|(at, ((_, live), then))| {
                Ok((at, gpus.download(&live.f_ne_tensor(then)?.f_any()?)))
            })
            .collect()
    }

    /// Gives what tells, after the wait for the GPUs, whether all buffers are certainly finite.
    pub fn check_buffers(&self) -> Result<impl FnOnce() -> Result<bool> + use<>> {
        let floats = self.buffers.iter().filter(|(_, each)| each.is_floating_point());
        let floats = Vec::from_iter(floats.map(|(_, each)| each.shallow_clone()));
        let norms = foreach::start_norms(&floats, f64::INFINITY)?;
        Ok(move || Ok(foreach::all_finite(&norms.map_or(floats, |norms| vec![norms]))?))
    }

    /// Batch norm over a single sample, for one, would poison its running variance for good.
    pub fn restore_non_finite_buffers(&self) -> Result<()> {
        for ((_, live), committed) in self.buffers.iter().zip(&self.committed_buffers) {
            if !foreach::all_finite(&[live])? {
                foreach::copy(&[live], &[committed])?;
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
