//! Noticing that a split which is scored holds samples that were trained on.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use orchestrator_config::options::data::SplitOptions;

use crate::Split;
use crate::error::quoted;
use crate::source::Inputs;

pub(crate) fn is_same_file(one: &SplitOptions, other: &SplitOptions) -> bool {
    let way = |it: &SplitOptions| (it.skip_rows, it.image.clone(), it.image_root.clone());
    let files = |options: &SplitOptions| -> HashSet<PathBuf> {
        let inputs = SplitOptions { labels: None, ..options.clone() };
        inputs.files().filter_map(|file| file.canonicalize().ok()).collect()
    };
    // A folder of parts stands for the files in it.
    let is_among = |own: &HashSet<PathBuf>, all: &HashSet<PathBuf>| {
        let is_part =
            |file: &PathBuf| file.is_file() && file.parent().is_some_and(|it| all.contains(it));
        own.iter().any(|file| all.contains(file) || is_part(file))
    };
    let (ones, others) = (files(one), files(other));
    way(one) == way(other) && (is_among(&ones, &others) || is_among(&others, &ones))
}

/// What `split` has in common with `train`, as the start of a sentence.
pub(crate) fn with_train(split: &Split, train: &Split, has_id_column: bool) -> Option<String> {
    if split.len() == train.len() && split.fingerprint() == train.fingerprint() {
        return Some("has the same samples as train".into());
    }
    // Comparing every id would make each start take as long as there are samples.
    if train.source.packed().is_some() {
        return None;
    }
    let (ids, train_ids) = split.source.ids.as_ref().zip(train.source.ids.as_ref())?;
    let rows = |split: &Split| Vec::from_iter((0..split.len()).map(|index| split.row(index)));
    let own: HashMap<_, _> = rows(split).into_iter().map(|row| (ids.get(row), row)).collect();
    // Folders often number their files from 0 each, so there a name alone says nothing.
    let is_same_sample = |row, train_row| match (&split.source.inputs, &train.source.inputs) {
        (Inputs::Images(own), Inputs::Images(trained)) if !has_id_column => {
            own.size(row) == trained.size(train_row)
                && own.read(row).ok() == trained.read(train_row).ok()
        }
        _ => true,
    };
    let mut shared = rows(train).into_iter().filter_map(|train_row| {
        own.get(train_ids.get(train_row)).filter(|row| is_same_sample(**row, train_row))
    });
    let first = quoted(ids.get(*shared.next()?));
    let (count, all) = (shared.count() + 1, split.len());
    Some(format!("shares {count} of its {all} ids with train, such as {first}"))
}
