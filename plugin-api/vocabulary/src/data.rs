//! What a model is told about the data, so that it can size itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Targets are class numbers, as `i64`.
    Classification,
    /// Targets are `f32`, one per target column.
    Regression,
    /// Targets are `f32` zeros and ones, one per label.
    Multilabel,
}

// Stored in checkpoints by position: add at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DType {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldDescription {
    pub dtype: DType,
    /// Of one sample: without the batch dimension.
    pub shape: Vec<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataDescription {
    pub fields: BTreeMap<String, FieldDescription>,
    pub task: Option<Task>,
    /// Class k is output k. Empty unless the task is classification.
    pub classes: Vec<String>,
}

impl DataDescription {
    /// The shape of one sample's [`INPUT`](crate::INPUT) field.
    pub fn input_shape(&self) -> Option<&[i64]> {
        self.fields.get(crate::INPUT).map(|field| field.shape.as_slice())
    }

    /// How many numbers a model gives per sample: one per class, or else one per target value.
    pub fn outputs(&self) -> Option<i64> {
        match self.classes.len() {
            0 => self.fields.get(crate::TARGET).map(|field| field.shape.iter().product()),
            classes => Some(classes as i64),
        }
    }
}
