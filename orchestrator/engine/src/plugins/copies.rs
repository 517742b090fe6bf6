//! Handlers read copies of the weights. A checkpoint is written from the weights themselves, so a
//! handler that changed them and then failed would leave no sound state to save.

use orchestrator_abi::Value;
use orchestrator_plugin::boundary::{adopt, lend};
use tch::Tensor;

/// Those of one call, each with its name and libtorch's count of its changes.
#[derive(Default)]
pub struct Copies(Vec<(String, Tensor, i64)>);

impl Copies {
    /// `value`, with a copy in place of its tensor.
    pub fn lend<'a>(&'a mut self, name: &str, value: Value<'a>) -> Option<Value<'a>> {
        let Some(original) = value.tensor.map(adopt) else { return Some(value) };
        let copy = original.detach().copy().set_requires_grad(original.requires_grad());
        let version = copy.internal_version();
        self.0.push((name.to_owned(), copy, version));
        self.0.last().map(|(_, copy, _)| lend(copy))
    }

    pub fn first_changed(&self) -> Option<&str> {
        let changed = self.0.iter().find(|(_, copy, version)| copy.internal_version() != *version);
        changed.map(|(name, ..)| name.as_str())
    }
}
