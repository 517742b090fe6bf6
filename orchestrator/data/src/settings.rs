//! Settings that only `train` decides, so that another split's are never ignored in silence.

use orchestrator_config::options::data::SplitOptions;
use serde_json::{Map, Value};

use crate::error::{DataError, Result};

pub(crate) type Settings = Map<String, Value>;

/// They shape what the model sees, which must be the same in every split.
const FIXED_BY_TRAIN: &[&str] = &[
    "classes",
    "features",
    "categorical",
    "text",
    "dtype",
    "normalize",
    "normalize_target",
    "shape",
    "resize",
    "crop",
    "channels",
];
/// All that a fraction decides for itself: it is otherwise read as part of train.
const OF_A_FRACTION: &[&str] = &[
    "fraction",
    "folds",
    "fold",
    "split_seed",
    "group",
    "limit",
    "flip",
    "crop_padding",
    "random_crop",
    "collate",
];

/// What is done to samples after they are read, so that a change needs no new entry in the cache.
const AFTER_READING: &[&str] = &[
    "path",
    "classes",
    "collate",
    "unknown_category",
    "missing",
    "normalize",
    "normalize_target",
    "shape",
    "split_seed",
    "limit",
    "channels",
    "resize",
    "crop",
    "random_crop",
    "crop_padding",
    "flip",
    "verify_images",
];

/// The keys that aren't at their defaults.
fn given(options: &SplitOptions) -> Settings {
    let all = |options: &SplitOptions| match serde_json::to_value(options) {
        Ok(Value::Object(settings)) => settings,
        _ => Settings::new(),
    };
    let defaults = all(&SplitOptions::default());
    all(options).into_iter().filter(|(key, value)| defaults.get(key) != Some(value)).collect()
}

pub(crate) fn fixed_by_train(options: &SplitOptions) -> Settings {
    given(options).into_iter().filter(|(key, _)| FIXED_BY_TRAIN.contains(&key.as_str())).collect()
}

pub(crate) fn for_reading(options: &SplitOptions) -> Settings {
    given(options).into_iter().filter(|(key, _)| !AFTER_READING.contains(&key.as_str())).collect()
}

/// Another split may leave such a key out, and follows train; train itself may change none.
pub(crate) fn check_fixed(
    options: &SplitOptions,
    is_train: bool,
    trained: &Settings,
) -> Result<()> {
    let own = fixed_by_train(options);
    let differs =
        |key: &str| own.get(key) != trained.get(key) && (is_train || own.contains_key(key));
    let Some(key) = FIXED_BY_TRAIN.iter().find(|key| differs(key)) else { return Ok(()) };
    let was = trained.get(*key).map_or("its default".into(), Value::to_string);
    let message =
        format!("`{key}` is fixed by the training split, and the model is trained with {was}");
    Err(DataError::at_key(key, message))
}

/// The keys that a fraction sets in vain.
pub(crate) fn unused_by_fraction(options: &SplitOptions, train: &SplitOptions) -> Vec<String> {
    let train = given(train);
    let is_unused = |(key, value): &(String, Value)| {
        !OF_A_FRACTION.contains(&&key[..]) && train.get(key) != Some(value)
    };
    given(options).into_iter().filter(is_unused).map(|(key, _)| key).collect()
}

/// The keys that a split of another format has too, so that they may be defaults meant for it.
/// It needn't be opened, so its path has to tell its format.
pub(crate) fn shared_with_other_formats<'a>(
    options: &SplitOptions,
    splits: impl Iterator<Item = &'a SplitOptions>,
) -> Vec<String> {
    let format = |split: &SplitOptions| {
        let path = split.path.as_ref()?.first();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Some((!path.is_dir()).then_some((extension, split.image.is_some())))
    };
    let others = splits.filter(|split| split.path.is_some() && format(split) != format(options));
    let own = given(options);
    // Only train's groups are ever read.
    let is_shared = |(key, value): &(String, Value)| key != "group" && own.get(key) == Some(value);
    others.flat_map(given).filter(is_shared).map(|(key, _)| key).collect()
}
