//! Noticing that a split which is scored holds samples that were trained on.

use std::fs;

use foldhash::HashMap;
use orchestrator_config::options::data::SplitOptions;

use crate::Split;
use crate::error::quoted;
use crate::source::Inputs;

pub(crate) fn is_same_file(one: &SplitOptions, other: &SplitOptions) -> bool {
    let place = |options: &SplitOptions| {
        let path = options.path.as_ref()?.canonicalize().ok()?;
        Some((path, options.skip_rows, options.image.clone(), options.image_root.clone()))
    };
    place(one).is_some_and(|one| Some(one) == place(other))
}

/// What `split` has in common with `train`, as the start of a sentence.
pub(crate) fn with_train(split: &Split, train: &Split, has_id_column: bool) -> Option<String> {
    if split.len() == train.len() && split.fingerprint() == train.fingerprint() {
        return Some("has the same samples as train".into());
    }
    let (ids, train_ids) = split.source.ids.as_ref().zip(train.source.ids.as_ref())?;
    let rows = |split: &Split| Vec::from_iter((0..split.len()).map(|index| split.row(index)));
    let own: HashMap<_, _> = rows(split).into_iter().map(|row| (ids.get(row), row)).collect();
    // Folders often number their files from 0 each, so there a name alone says nothing.
    let is_same_sample = |row, train_row| match (&split.source.inputs, &train.source.inputs) {
        (Inputs::Images(own), Inputs::Images(trained)) if !has_id_column => {
            let paths = [own.path(row), trained.path(train_row)];
            let [size, other] = paths.each_ref().map(|path| Some(fs::metadata(path).ok()?.len()));
            size == other && fs::read(&paths[0]).ok() == fs::read(&paths[1]).ok()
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
