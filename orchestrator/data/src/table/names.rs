//! Finding columns by name.

use std::collections::HashMap;

use itertools::Itertools;
use orchestrator_vocabulary::nearest;
use unicode_normalization::UnicodeNormalization;

use crate::error::{quoted, quoted_list};

/// A name without what people vary: letter case, and spaces, `_` or `-` between words.
pub(crate) fn fold(name: &str) -> String {
    let name: String = name.trim().nfkc().flat_map(char::to_lowercase).collect();
    let words = name.split(|c: char| c.is_whitespace() || c == '_' || c == '-');
    words.filter(|word| !word.is_empty()).join("_")
}

/// `pixels` for `pixels[3]`: the list that a column is an item of.
pub(super) fn list_of(name: &str) -> Option<&str> {
    let (list, indices) = name.split_once('[')?;
    indices.chars().all(|c| c.is_ascii_digit() || c == '[' || c == ']').then_some(list)
}

/// The column with the stem of a sample's files in a tar file. WebDataset calls it so.
pub(crate) const KEY: &str = "__key__";

pub(crate) struct Header {
    pub names: Vec<String>,
    /// Whether they are the extensions of files in a tar file, which are no features unless named.
    pub is_archive: bool,
    /// What messages call them, such as "column".
    noun: &'static str,
    folded: HashMap<String, Vec<usize>>,
    lists: HashMap<String, Vec<usize>>,
}

impl Header {
    pub fn new(names: Vec<String>, noun: &'static str) -> Self {
        let columns = || names.iter().zip(0..);
        let folded = columns().map(|(name, at)| (fold(name), at)).into_group_map();
        let lists =
            columns().filter_map(|(name, at)| Some((fold(list_of(name)?), at))).into_group_map();
        Self { names, is_archive: false, noun, folded, lists }
    }

    pub fn has(&self, name: &str) -> bool {
        let name = fold(name);
        self.folded.contains_key(&name) || self.lists.contains_key(&name)
    }

    pub fn is_list(&self, name: &str) -> bool {
        self.lists.contains_key(&fold(name))
    }

    /// The column called `name`, or all items of the list called so. An exact match comes first.
    pub fn find(&self, name: &str) -> Result<Vec<usize>, String> {
        let (noun, key) = (self.noun, fold(name));
        let Some(alike) = self.folded.get(&key) else {
            return self.lists.get(&key).cloned().ok_or_else(|| match nearest(name, &self.names) {
                Some(guess) => {
                    format!("has no {noun} {}; did you mean {}?", quoted(name), quoted(guess))
                }
                None => {
                    format!("has no {noun} {}, only {}", quoted(name), quoted_list(&self.names))
                }
            });
        };
        let exact = alike.iter().copied().filter(|&at| self.names[at] == name).collect_vec();
        let found = if exact.is_empty() { alike.clone() } else { exact };
        if found.len() > 1 {
            let places = found.iter().map(|column| column + 1).join(", ");
            return Err(format!("has more than one {noun} {}: numbers {places}", quoted(name)));
        }
        Ok(found)
    }

    /// pandas writes its index first and without a name; it then reads it back under one of these.
    pub fn is_index(&self, column: usize) -> bool {
        let name = &self.names[column];
        (column == 0 && name.is_empty())
            || name.starts_with("Unnamed: 0")
            || name.starts_with("__index_level_")
    }
}
