//! Per-sample values without libtorch.

use orchestrator_vocabulary::DType;
use serde::{Deserialize, Serialize};

/// A contiguous, little-endian array whose first dimension counts samples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub bytes: Vec<u8>,
}

/// One field of several samples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Column {
    Array(Array),
    Text(Vec<String>),
}
