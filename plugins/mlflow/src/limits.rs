//! What MLflow takes: its REST reference has the sizes, and its server the rules for keys.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use unicode_normalization::char::is_combining_mark;

pub const EXPERIMENT_CHARACTERS: usize = 500;
pub const KEY_BYTES: usize = 250;
pub const PARAMETER_BYTES: usize = 6000;
pub const TAG_BYTES: usize = 5000;
pub const METRICS_PER_BATCH: usize = 1000;
/// Of parameters, and of tags.
pub const TEXTS_PER_BATCH: usize = 100;
/// A request may have 1 MB.
const BATCH_BYTES: usize = 900_000;

/// Ends in `…` if it was longer.
pub fn cut(text: &str, bytes: usize) -> String {
    match text.len() > bytes {
        true => format!("{}…", start(text, bytes - '…'.len_utf8())),
        false => text.to_owned(),
    }
}

fn start(text: &str, bytes: usize) -> &str {
    (0..=bytes).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Splits `items` so that each part fits in a request.
pub fn batches(mut items: &[Value], most: usize) -> impl Iterator<Item = &[Value]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |item: &&Value| {
            bytes += item.to_string().len() + 1;
            bytes <= BATCH_BYTES
        };
        let count = items.iter().take(most).take_while(fits).count();
        items.split_off(..count.max(1))
    })
}

/// Gives each name a key of its own that MLflow takes. The same names in the same order get the
/// same keys, which is how a resumed run finds them again.
#[derive(Default)]
pub struct Keys {
    by_name: BTreeMap<String, String>,
    taken: BTreeSet<String>,
}

impl Keys {
    /// Puts keys in the place of the names.
    pub fn assign<T>(&mut self, named: impl IntoIterator<Item = (String, T)>) -> Vec<(String, T)> {
        let mut named = Vec::from_iter(named);
        // A name that can stay as it is must not lose its key to another.
        named.sort_by_cached_key(|(name, _)| {
            !self.by_name.contains_key(name) && allowed(name) != *name
        });
        named.into_iter().map(|(name, value)| (self.key(name), value)).collect()
    }

    fn key(&mut self, name: String) -> String {
        let new = |name: &String| {
            let plain = allowed(name);
            let numbered = (2..).map(|number| format!("{}_{number}", start(&plain, KEY_BYTES - 8)));
            let mut keys = [plain.clone()].into_iter().chain(numbered);
            keys.find(|key| self.taken.insert(key.clone())).unwrap_or_default()
        };
        self.by_name.entry(name).or_insert_with_key(new).clone()
    }
}

/// For a name that starts with a letter.
pub fn allowed(name: &str) -> String {
    let name = name.replace(|character| !suits_key(character), "_");
    let name = start(&name, KEY_BYTES);
    // A key must be a path in its shortest form, since it may become a file's name.
    let is_path = name.split('/').all(|part| !["", ".", ".."].contains(&part));
    if is_path { name.to_owned() } else { name.replace('/', "_") }
}

fn suits_key(character: char) -> bool {
    // Rust counts these among the letters, and the server's Python doesn't.
    let is_symbol = is_combining_mark(character) || matches!(character, 'Ⓐ'..='ⓩ' | '🄰'..='🆉');
    (character.is_alphanumeric() && !is_symbol) || "_-. :/".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_share_a_key_stay_apart_and_a_valid_one_keeps_its_own() {
        let (mut keys, long) = (Keys::default(), "é".repeat(200));
        let names = ["a@1", "a#1", "a_1", "f1/猫 x", "f1/../x", "f1/", &long, &format!("{long}b")];
        let mut assign = || {
            let mut all = keys.assign(names.map(String::from).into_iter().zip(0..));
            all.sort_by_key(|(_, index)| *index);
            Vec::from_iter(all.into_iter().map(|(key, _)| key))
        };
        let (first, second) = ("é".repeat(125), "é".repeat(121) + "_2");
        let expected = ["a_1_2", "a_1_3", "a_1", "f1/猫 x", "f1_.._x", "f1_", &first, &second];
        assert_eq!(assign(), expected);
        assert_eq!(assign(), expected);
    }

    #[test]
    fn a_batch_ends_at_its_count_or_its_bytes() {
        let sizes = |item: Value, count| {
            Vec::from_iter(batches(&vec![item; count], TEXTS_PER_BATCH).map(<[_]>::len))
        };
        assert_eq!(sizes(1.into(), 0), [0; 0]);
        assert_eq!(sizes(1.into(), 201), [100, 100, 1]);
        // JSON takes 12,003 bytes for each.
        assert_eq!(sizes("\"".repeat(PARAMETER_BYTES).into(), 100), [74, 26]);
    }

    #[test]
    fn a_text_is_cut_between_characters() {
        assert_eq!([cut("ééé", 6), cut("éééé", 6)], ["ééé", "é…"]);
    }
}
