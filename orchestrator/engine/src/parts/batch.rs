//! Named per-sample values: a batch's fields, or a model's outputs.

use std::any::Any;
use std::collections::BTreeMap;

use orchestrator_abi::ArrayRef;
use orchestrator_plugin::boundary::{dtype_of, tensor_from};
use orchestrator_store::array::{Array, Column};
use orchestrator_torch_ext::{cuda, to_bytes};
use orchestrator_vocabulary::SampleId;
use tch::Tensor;

use super::stop::{Result, Stop};

pub enum Field {
    Tensor(Tensor),
    Texts(Vec<String>),
}

pub type Fields = BTreeMap<String, Field>;

impl Field {
    /// Refuses it unless it has one entry per sample.
    pub fn of_samples(self, name: &str, samples: usize) -> Result<Self, String> {
        let shape = match &self {
            Self::Tensor(tensor) => tensor.size(),
            Self::Texts(texts) => vec![texts.len() as i64],
        };
        match shape.first() == Some(&(samples as i64)) {
            true => Ok(self),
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

/// One rank's share of a batch. It may be empty, and then has no fields.
#[derive(Default)]
pub struct Batch {
    pub ids: Vec<SampleId>,
    pub fields: Fields,
    /// On a GPU, its integer fields as they were before the copy. Losses and metrics check class
    /// numbers on the host, and would otherwise have to wait for the GPU to give them back.
    pub labels_on_host: Fields,
    /// Why each of the samples that it lacks couldn't be read. `None` unless its source may skip some.
    pub skipped: Option<Vec<String>>,
    /// What else its source has for a model of the same language.
    pub attachment: Option<Box<dyn Any>>,
}

impl Batch {
    /// Starts copying its tensors to that GPU, where they can be used after
    /// [`cuda::follow_uploads`]. One that a dataset has put on a GPU stays there.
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

    pub fn id_texts(&self) -> Vec<String> {
        self.ids.iter().map(ToString::to_string).collect()
    }
}
