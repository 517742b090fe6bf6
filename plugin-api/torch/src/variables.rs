//! A model's parameters and buffers, as the host is told of them.

use std::collections::HashMap;

use orchestrator_abi::topic;
use orchestrator_plugin_base::boundary::Call;
use tch::{Tensor, nn};

use crate::tensors::lend;
use crate::{Result, bail};

/// Each with its name, and whether it is a parameter: the parameters in the order of their
/// creation, and then the buffers by name.
pub(crate) fn variables(store: &nn::VarStore) -> Vec<(String, Tensor, bool)> {
    // Not `requires_grad`: a parameter that its author froze is still no buffer.
    let trainable = store.trainable_variables();
    let places: HashMap<_, _> = trainable
        .iter()
        .map(Tensor::data_ptr)
        .enumerate()
        .map(|(place, address)| (address, place))
        .collect();
    // Tensors with no elements have no address to be told apart by.
    let place = |tensor: &Tensor| {
        places.get(&tensor.data_ptr()).filter(|_| tensor.numel() > 0 || tensor.requires_grad())
    };
    let mut all = Vec::from_iter(store.variables());
    all.sort_by_cached_key(|(name, tensor)| (*place(tensor).unwrap_or(&usize::MAX), name.clone()));
    let classify = |(name, tensor)| {
        let is_parameter = place(&tensor).is_some();
        (name, tensor, is_parameter)
    };
    all.into_iter().map(classify).collect()
}

pub(crate) fn share_variables(store: &nn::VarStore, call: &Call) -> Result<()> {
    let variables = variables(store);
    for (name, tensor, is_parameter) in &variables {
        // tch renames a second `x` to `x__N`, where N depends on the order of construction.
        if let Some((first, number)) = name.rsplit_once("__")
            && number.parse::<usize>().is_ok()
            && variables.iter().any(|(name, ..)| name == first)
        {
            bail!("two parameters are named `{first}`; give each layer a path of its own");
        }
        call.put(if *is_parameter { topic::PARAMETER } else { topic::BUFFER }, name, &lend(tensor));
    }
    Ok(())
}
