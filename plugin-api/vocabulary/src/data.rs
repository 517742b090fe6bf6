//! What a model is told about the data, so that it can size itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    /// Targets are class numbers, as `i64`.
    Classification,
    /// Targets are `f32`, one per target column.
    Regression,
    /// Targets are `f32` zeros and ones, one per label.
    Multilabel,
}

// Their positions are their numbers in the ABI: add after `Text` only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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
    /// One that a later orchestrator has, and this version of the API hasn't.
    #[serde(other)]
    Unknown = 255,
}

impl DType {
    /// The inverse of `dtype as u32`, which is how one crosses the ABI.
    #[doc(hidden)]
    pub fn from_code(code: u32) -> Option<Self> {
        use DType::*;
        [Bool, U8, I8, I16, I32, I64, F16, Bf16, F32, F64, Text].get(code as usize).copied()
    }

    /// Little-endian values of this type as `f64`; `None` for text.
    #[doc(hidden)]
    pub fn decode(self, bytes: &[u8]) -> Option<Vec<f64>> {
        fn each<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f64) -> Option<Vec<f64>> {
            Some(bytes.as_chunks().0.iter().map(|chunk| value(*chunk)).collect())
        }
        match self {
            Self::Bool | Self::U8 => each(bytes, |b| u8::from_le_bytes(b).into()),
            Self::I8 => each(bytes, |b| i8::from_le_bytes(b).into()),
            Self::I16 => each(bytes, |b| i16::from_le_bytes(b).into()),
            Self::I32 => each(bytes, |b| i32::from_le_bytes(b).into()),
            Self::I64 => each(bytes, |b| i64::from_le_bytes(b) as f64),
            Self::F16 => each(bytes, |b| half::f16::from_le_bytes(b).into()),
            Self::Bf16 => each(bytes, |b| half::bf16::from_le_bytes(b).into()),
            Self::F32 => each(bytes, |b| f32::from_le_bytes(b).into()),
            Self::F64 => each(bytes, f64::from_le_bytes),
            Self::Text | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FieldDescription {
    pub dtype: DType,
    /// Of one sample: without the batch dimension.
    pub shape: Vec<i64>,
}

impl FieldDescription {
    pub fn new(dtype: DType, shape: Vec<i64>) -> Self {
        Self { dtype, shape }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DataDescription {
    pub fields: BTreeMap<String, FieldDescription>,
    /// `None` too for a task that only a later orchestrator knows.
    #[serde(deserialize_with = "crate::later::or_none")]
    pub task: Option<Task>,
    /// Class k is output k. Empty unless the task is classification.
    pub classes: Vec<String>,
}

impl DataDescription {
    #[doc(hidden)]
    pub fn new(
        fields: BTreeMap<String, FieldDescription>,
        task: Option<Task>,
        classes: Vec<String>,
    ) -> Self {
        Self { fields, task, classes }
    }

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
