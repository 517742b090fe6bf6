//! Telling whether a split still holds what a run was trained on. Checkpoints and sweeps hold
//! these hashes, so the same samples must always give the same one.

use orchestrator_store::array::Column;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::Split;
use crate::source::Inputs;
use crate::threads;

/// About how many values of an array are hashed. A table is in memory, and hashed whole.
const MOST_ARRAY_VALUES: usize = 1 << 22;
const LEAST_SAMPLES: usize = 32;
const VALUES_PER_FETCH: usize = 1 << 16;

pub(super) fn of(split: &Split) -> u64 {
    let mut hasher = Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(&split.len().to_le_bytes());
    split.fitted.classes.names.iter().for_each(|name| add(name.as_bytes()));
    let width = split.fitted.shape.iter().product::<usize>().max(1);
    let most = match &split.source.inputs {
        Inputs::Numbers(numbers) if numbers.is_table => usize::MAX,
        Inputs::Numbers(_) => (MOST_ARRAY_VALUES / width).max(LEAST_SAMPLES),
        Inputs::Images(_) => LEAST_SAMPLES,
    };
    let len = split.len() as usize;
    if matches!(split.source.inputs, Inputs::Images(_)) {
        for index in 0..split.len() {
            add(split.id(index).to_string().as_bytes());
            add(&split.class_of(index).unwrap_or_default().to_le_bytes());
        }
    }
    let (count, per_fetch) = (len.min(most), VALUES_PER_FETCH.div_ceil(width));
    // Each batch is hashed by itself, so the number of threads makes no difference.
    let digests = threads::map(count.div_ceil(per_fetch), |batch| {
        let steps = (batch * per_fetch..count).take(per_fetch);
        of_batch(split, &Vec::from_iter(steps.map(|step| (step * len / count) as u64)))
    });
    digests.iter().for_each(|digest| add(&digest.to_le_bytes()));
    hasher.digest()
}

fn of_batch(split: &Split, indices: &[u64]) -> u64 {
    let mut bytes = Vec::new();
    for index in indices {
        let row = split.row(*index);
        match split.source.ids.as_ref().map(|ids| ids.get(row)) {
            None => bytes.extend_from_slice(&(row as u64).to_le_bytes()),
            Some(name) => {
                bytes.extend_from_slice(&name.len().to_le_bytes());
                bytes.extend_from_slice(name.as_bytes());
            }
        }
    }
    let mut digest = xxh3_64(&bytes);
    // A sample that can't be decoded is reported when the run reaches it.
    for (_, column) in split.fetch(indices, None).unwrap_or_default() {
        if let Column::Array(array) = column {
            digest = xxh3_64_with_seed(&array.bytes, digest);
        }
    }
    digest
}
