//! Named per-sample values: a batch's fields, or a model's outputs.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_plugin::boundary::{adopt, dtype_of, lend, tensor_from};
use orchestrator_store::array::{Array, Column};
use orchestrator_torch_ext::{cuda, to_bytes};
use orchestrator_vocabulary::SampleId;
use tch::Tensor;

use crate::stop::{Result, Stop};

pub enum Field {
    Tensor(Tensor),
    Texts(Vec<String>),
}

pub type Fields = BTreeMap<String, Field>;

impl Field {
    /// Takes what a plugin handed over, which must have one entry per sample.
    pub fn adopt(name: &str, value: Value, samples: usize) -> Result<Self, String> {
        let (field, shape) = match (value.tensor.map(adopt), value.texts) {
            (Some(tensor), _) if tensor.defined() => {
                let shape = tensor.size();
                (Self::Tensor(tensor), shape)
            }
            (_, Some(texts)) => (
                Self::Texts(texts.iter().map(|text| text.to_string()).collect()),
                vec![texts.len() as i64],
            ),
            _ => return Err(format!("`{name}` is neither a tensor nor texts")),
        };
        match shape.first() == Some(&(samples as i64)) {
            true => Ok(field),
            false => Err(format!(
                "`{name}` has shape {shape:?}, but its first dimension must count the batch's \
                 {samples} samples"
            )),
        }
    }

    pub fn from_column(column: Column) -> Result<Self> {
        match column {
            Column::Text(texts) => Ok(Self::Texts(texts)),
            Column::Array(Array { dtype, shape, bytes }) => {
                let tensor =
                    tensor_from(ArrayRef { dtype: dtype as u32, shape: &shape, bytes: &bytes });
                tensor.map(Self::Tensor).ok_or_else(|| {
                    Stop::error(format!("{} bytes don't fill the shape {shape:?}", bytes.len()))
                })
            }
        }
    }

    pub fn to_column(&self) -> Result<Column> {
        match self {
            Self::Texts(texts) => Ok(Column::Text(texts.clone())),
            Self::Tensor(tensor) => {
                let dtype = dtype_of(tensor.kind())
                    .ok_or_else(|| Stop::error(format!("{:?} can't be gathered", tensor.kind())))?;
                let bytes = to_bytes(tensor)?;
                Ok(Column::Array(Array { dtype, shape: tensor.size(), bytes }))
            }
        }
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Texts(_) => None,
        }
    }
}

/// What a plugin gets for `name`, or for none.
pub fn shared_field<'a>(fields: &'a Fields, name: &str) -> Option<Value<'a>> {
    if name.is_empty() {
        return Some(Value::texts(fields.keys()));
    }
    fields.get(name).map(|field| match field {
        Field::Tensor(tensor) => lend(tensor),
        Field::Texts(texts) => Value::texts(texts),
    })
}

/// One rank's share of a batch. It may be empty, and then has no fields.
#[derive(Default)]
pub struct Batch {
    pub ids: Vec<SampleId>,
    pub fields: Fields,
    /// On a GPU, its integer fields as they were before the copy. Losses and metrics check class
    /// numbers on the host, and would otherwise have to wait for the GPU to give them back.
    pub labels_on_host: Fields,
    id_texts: OnceCell<Vec<String>>,
}

impl Batch {
    pub fn new(ids: Vec<SampleId>, fields: Fields) -> Self {
        Self { ids, fields, ..Self::default() }
    }

    /// Starts copying its tensors to that GPU. One that a dataset has put on a GPU stays there.
    pub fn upload(&mut self, gpu: u32) -> Result<()> {
        for (name, field) in &mut self.fields {
            if let Field::Tensor(tensor) = field
                && !tensor.device().is_cuda()
            {
                let copy = cuda::upload(tensor, gpu)?;
                let original = std::mem::replace(tensor, copy);
                if !original.is_floating_point() {
                    self.labels_on_host.insert(name.clone(), Field::Tensor(original));
                }
            }
        }
        Ok(())
    }

    pub fn id_texts(&self) -> &[String] {
        self.id_texts.get_or_init(|| self.ids.iter().map(ToString::to_string).collect())
    }

    /// What a plugin gets of it.
    pub fn shared(&self, topic: u32, name: &str) -> Option<Value<'_>> {
        match topic {
            topic::FIELD => shared_field(&self.fields, name),
            topic::SAMPLES if name == "id" => Some(Value::texts(self.id_texts())),
            _ => None,
        }
    }
}
