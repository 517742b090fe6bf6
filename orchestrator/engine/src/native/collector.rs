//! Collecting the tensors that a plugin's constructor hands over.

use std::collections::{HashMap, HashSet};

use orchestrator_abi::{Value, topic};
use orchestrator_loader::HostCallbacks;
use orchestrator_plugin::boundary::{adopt, dtype_of};
use tch::Tensor;

use super::values::lend_tensor;
use crate::parts::{Alias, Weights};

/// A tensor with all its names.
type Tied = (Vec<String>, Tensor);

#[derive(Default)]
pub struct Collector<'a> {
    /// The parameters that an optimizer is shown.
    shown: &'a [(String, Tensor)],
    order: Vec<String>,
    names: HashSet<String>,
    /// By topic and address, since only those can be tied.
    tensors: HashMap<(u32, usize), Vec<Tied>>,
}

impl<'a> Collector<'a> {
    pub fn showing(parameters: &'a [(String, Tensor)]) -> Self {
        Self { shown: parameters, ..Self::default() }
    }

    pub fn into_weights(self) -> Weights {
        let mut weights = Weights { creation_order: self.order, ..Weights::default() };
        for ((topic, _), tensors) in self.tensors {
            for (mut names, tensor) in tensors {
                // Names come in any order, and every rank must list a tied tensor under the same one.
                names.sort();
                let listed = names.remove(0);
                weights
                    .aliases
                    .extend(names.into_iter().map(|name| Alias { of: listed.clone(), name }));
                let named = if topic == topic::PARAMETER {
                    &mut weights.parameters
                } else {
                    &mut weights.buffers
                };
                named.push((listed, tensor));
            }
        }
        weights.aliases.sort();
        weights.parameters.sort_by(|a, b| a.0.cmp(&b.0));
        weights.buffers.sort_by(|a, b| a.0.cmp(&b.0));
        weights
    }
}

impl HostCallbacks for Collector<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        lend_tensor(self.shown, name).filter(|_| topic == topic::PARAMETER)
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        let is_weight = matches!(topic, topic::PARAMETER | topic::BUFFER);
        let Some(tensor) = value.tensor.filter(|_| is_weight).map(adopt) else { return Ok(()) };
        if !self.names.insert(name.to_owned()) {
            return Err(format!("two tensors are named `{name}`"));
        }
        if dtype_of(tensor.kind()).is_none() {
            return Err(format!("`{name}` is {:?}, which a checkpoint can't hold", tensor.kind()));
        }
        self.order.push(name.to_owned());
        let neighbours = self.tensors.entry((topic, tensor.data_ptr().addr())).or_default();
        match neighbours.iter_mut().find(|(_, other)| are_tied(&tensor, other)) {
            Some((names, _)) => names.push(name.to_owned()),
            None => neighbours.push((vec![name.to_owned()], tensor)),
        }
        Ok(())
    }
}

fn are_tied(a: &Tensor, b: &Tensor) -> bool {
    a.numel() > 0
        && a.is_set_to(b)
        && (a.kind(), a.requires_grad()) == (b.kind(), b.requires_grad())
}
