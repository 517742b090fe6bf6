//! What an entry of `[data]` is, before it is read.

use toml::{Table, Value};

use crate::options::portion::Portion;

/// Whether it is a split, and not a default for all of them.
pub(super) fn is_split(key: &str, value: &Value) -> bool {
    let has_samples =
        ["path", "fraction", "folds", "plugin", "python"].map(|key| value.get(key).is_some());
    value.is_table()
        && (!["normalize", "random_crop"].contains(&key) || has_samples.contains(&true))
}

/// The key by which a split is held out of train. Where a plugin is named, `folds` is its own.
pub(super) fn held_out_by(own: &Table, defaults: &Table) -> Option<&'static str> {
    let has_plugin = own.contains_key("plugin") || defaults.contains_key("plugin");
    Portion::KEYS
        .into_iter()
        .find(|key| own.contains_key(*key) && (*key == "fraction" || !has_plugin))
}
