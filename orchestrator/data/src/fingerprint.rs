//! Telling whether a split still holds what a run was trained on.

use orchestrator_core::array::Column;
use xxhash_rust::xxh3::Xxh3;

use crate::Split;
use crate::source::{Inputs, Rows};

/// About how many values of an array are hashed. A table is in memory, and hashed whole.
const MOST_ARRAY_VALUES: usize = 1 << 22;
const LEAST_SAMPLES: usize = 32;
const VALUES_PER_FETCH: usize = 1 << 16;

pub(crate) fn of(split: &Split) -> u64 {
    let mut hasher = Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(&split.len().to_le_bytes());
    split.fitted.classes.names.iter().for_each(|name| add(name.as_bytes()));
    let width = split.fitted.shape.iter().product::<usize>().max(1);
    let most = match &split.source.inputs {
        Inputs::Numbers(numbers) if numbers.is_table() => usize::MAX,
        Inputs::Numbers(_) => (MOST_ARRAY_VALUES / width).max(LEAST_SAMPLES),
        Inputs::Images(_) => LEAST_SAMPLES,
    };
    let all = Rows::First(split.len() as usize);
    if matches!(split.source.inputs, Inputs::Images(_)) {
        for index in all.iter().map(|index| index as u64) {
            add(split.id(index).to_string().as_bytes());
            add(&split.class_of(index).unwrap_or_default().to_le_bytes());
        }
    }
    let mut indices = all.spread(most).map(|index| index as u64).peekable();
    while indices.peek().is_some() {
        let batch: Vec<_> = indices.by_ref().take(VALUES_PER_FETCH.div_ceil(width)).collect();
        batch.iter().for_each(|&index| add(split.id(index).to_string().as_bytes()));
        // A sample that can't be decoded is reported when the run reaches it.
        for (_, column) in split.fetch(&batch, None).unwrap_or_default() {
            if let Column::Array(array) = column {
                add(&array.bytes);
            }
        }
    }
    hasher.digest()
}
