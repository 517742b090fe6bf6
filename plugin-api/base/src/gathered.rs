//! Reading a phase's per-sample rows.

use orchestrator_abi::{ArrayRef, topic};

use crate::call::Call;
use crate::{DType, Event, SampleId};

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

impl Event<'_> {
    /// At `OutputsGathered`: the phase's samples, block by block in data order.
    pub fn gathered(&self) -> impl Iterator<Item = Block<'_>> {
        (0..).map_while(|index| Block::at(self.call, index))
    }

    /// At `OutputsGathered`: a field of the `sample`th gathered sample, from 0, read from the data
    /// again and without augmentation, as a block of one. It spares gathering all to look at a few.
    pub fn reread(&self, sample: usize, field: &str) -> Option<Numbers> {
        self.call.get(topic::FIELD, field, sample as u64, |value| Numbers::of(value.array?))
    }
}

impl Numbers {
    fn of(array: ArrayRef) -> Option<Self> {
        let values = DType::from_code(array.dtype)?.decode(array.bytes)?;
        Some(Self { shape: array.shape.to_vec(), values })
    }

    /// The values of the block's `sample`th sample.
    pub fn row(&self, sample: usize) -> &[f64] {
        let width = self.shape[1..].iter().product::<i64>() as usize;
        &self.values[sample * width..][..width]
    }
}

impl<'a> Block<'a> {
    fn at(call: &'a Call<'a>, index: u64) -> Option<Self> {
        Some(Self { call, index, ids: call.texts_at(topic::GATHERED, "id", index)? })
    }

    pub fn sample_ids(&self) -> &[String] {
        &self.ids
    }

    /// The same ids, as numbers where they are row numbers.
    pub fn typed_ids(&self) -> Vec<SampleId> {
        let are_rows =
            self.call.get(topic::GATHERED, "id", self.index, |ids| Some(ids.number != 0.0));
        let row = |id: &String| id.parse().ok().filter(|_| are_rows == Some(true));
        self.ids
            .iter()
            .map(|id| row(id).map_or_else(|| SampleId::Name(id.clone()), SampleId::Row))
            .collect()
    }

    pub fn texts(&self, field: &str) -> Option<Vec<String>> {
        self.call.texts_at(topic::GATHERED, field, self.index)
    }

    pub fn numbers(&self, field: &str) -> Option<Numbers> {
        self.with_array(field, Numbers::of)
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
