//! Between the engine's values and the C ABI's. An empty name asks for the list of names.

use orchestrator_abi::Value;
use orchestrator_plugin::boundary::{adopt, lend};
use tch::Tensor;

use crate::parts::{Field, Fields, find};

pub fn lend_tensor<'a>(named: &'a [(String, Tensor)], name: &str) -> Option<Value<'a>> {
    match name {
        "" => Some(Value::texts(named.iter().map(|(name, _)| name))),
        _ => find(named, name).map(lend),
    }
}

pub fn lend_field<'a>(fields: &'a Fields, name: &str) -> Option<Value<'a>> {
    if name.is_empty() {
        return Some(Value::texts(fields.keys()));
    }
    fields.get(name).map(|field| match field {
        Field::Tensor(tensor) => lend(tensor),
        Field::Texts(texts) => Value::texts(texts),
    })
}

pub fn adopt_tensor(value: &Value) -> Option<Tensor> {
    value.tensor.map(adopt).filter(Tensor::defined)
}

pub fn adopt_field(name: &str, value: Value) -> Result<Field, String> {
    match (adopt_tensor(&value), value.texts) {
        (Some(tensor), _) => Ok(Field::Tensor(tensor)),
        (_, Some(texts)) => Ok(Field::Texts(texts.iter().map(|text| text.to_string()).collect())),
        _ => Err(format!("`{name}` is neither a tensor nor texts")),
    }
}
