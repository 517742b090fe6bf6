//! Telling whether a split still holds what a run was trained on. Checkpoints and sweeps hold
//! these hashes, so the same samples must always give the same one.

use orchestrator_store::array::Column;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::Split;
use crate::source::{Images, Inputs};
use crate::threads;

/// About how many values of an array are hashed. A table is hashed whole.
const MOST_ARRAY_VALUES: usize = 1 << 22;
const LEAST_SAMPLES: usize = 32;
/// Of the images inside files, so many have their ids and classes hashed, so that a start takes no
/// longer for more of them.
const MOST_PACKED_IDS: u64 = 1 << 14;
/// What a text counts as, for the size of a fetch.
const VALUES_PER_TEXT: usize = 256;
const VALUES_PER_FETCH: usize = 1 << 16;

pub(super) fn of(split: &Split) -> u64 {
    let mut hasher = Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(&split.len().to_le_bytes());
    split.fitted.classes.names.iter().for_each(|name| add(name.as_bytes()));
    let width = split.fitted.shape.iter().product::<usize>().max(1)
        + split.source.texts.len() * VALUES_PER_TEXT;
    let most = match &split.source.inputs {
        Inputs::Numbers(numbers) if numbers.is_table => usize::MAX,
        Inputs::Numbers(_) => (MOST_ARRAY_VALUES / width).max(LEAST_SAMPLES),
        Inputs::Images(_) => LEAST_SAMPLES,
    };
    let len = split.len() as usize;
    if let Inputs::Images(images) = &split.source.inputs {
        let count = split.len().min(images.packed().map_or(u64::MAX, |_| MOST_PACKED_IDS));
        for index in (0..count).map(|step| step * split.len() / count) {
            add(split.id(index).to_string().as_bytes());
            add(&split.class_of(index).unwrap_or_default().to_le_bytes());
        }
        // Earlier runs hashed decoded pixels, which tie a run to its decoder.
        if split.fitted.revision > 2 {
            let rows = images.some_of(&split.rows, LEAST_SAMPLES);
            let digests = threads::map(rows.len(), |at| of_stored(split, images, rows[at]));
            digests.iter().for_each(|digest| add(&digest.to_le_bytes()));
            // Other blocks would give another order, and a resumed epoch some samples twice.
            split.blocks().iter().for_each(|blocks| add(&blocks.digest().to_le_bytes()));
            return hasher.digest();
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

/// A sample's image and mask as they are stored, its texts, and a target that is numbers.
fn of_stored(split: &Split, images: &Images, row: usize) -> u64 {
    let source = &split.source;
    let files = [Some(images), source.masks.as_ref()].into_iter().flatten();
    // One that can't be read is reported when the run reaches it.
    let mut parts =
        Vec::from_iter(files.map(|images| images.read(row).unwrap_or_default().to_vec()));
    parts.extend(source.texts.iter().map(|(_, texts)| texts.get(row).into()));
    if let crate::source::Targets::Numbers(numbers) = &source.targets {
        parts.push(
            (0..numbers.width()).flat_map(|at| numbers.bits(row, at).to_le_bytes()).collect(),
        );
    }
    parts.iter().fold(0, |digest, bytes| xxh3_64_with_seed(bytes, digest))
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
    for (_, column) in split.fetch(indices, None).map(|it| it.fields).unwrap_or_default() {
        digest = match column {
            Column::Array(array) => xxh3_64_with_seed(&array.bytes, digest),
            Column::Text(texts) => {
                texts.iter().fold(digest, |all, it| xxh3_64_with_seed(it.as_bytes(), all))
            }
        };
    }
    digest
}
