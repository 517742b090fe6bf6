//! Reading a phase's per-sample rows.

use orchestrator_abi::{ArrayRef, topic};

use crate::DType;
use crate::boundary::Call;

/// Consecutive samples of a phase. Shapes may differ from block to block.
pub struct Block<'a> {
    call: &'a Call<'a>,
    index: u64,
    ids: Vec<String>,
}

/// One field of a block; the first dimension counts its samples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Numbers {
    pub shape: Vec<i64>,
    pub values: Vec<f64>,
}

impl Numbers {
    /// The values of the block's `sample`th sample.
    pub fn row(&self, sample: usize) -> &[f64] {
        let width = self.shape[1..].iter().product::<i64>() as usize;
        &self.values[sample * width..][..width]
    }
}

impl<'a> Block<'a> {
    pub(crate) fn at(call: &'a Call<'a>, index: u64) -> Option<Self> {
        Some(Self { call, index, ids: call.texts_at(topic::GATHERED, "id", index)? })
    }

    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    pub fn texts(&self, field: &str) -> Option<Vec<String>> {
        self.call.texts_at(topic::GATHERED, field, self.index)
    }

    pub fn numbers(&self, field: &str) -> Option<Numbers> {
        self.with_array(field, |array| {
            let values = DType::from_code(array.dtype)?.decode(array.bytes)?;
            Some(Numbers { shape: array.shape.to_vec(), values })
        })
    }

    #[doc(hidden)]
    pub fn with_array<R>(
        &self,
        field: &str,
        read: impl FnOnce(ArrayRef) -> Option<R>,
    ) -> Option<R> {
        self.call.get(topic::GATHERED, field, self.index, |value| read(value.array?))
    }
}
