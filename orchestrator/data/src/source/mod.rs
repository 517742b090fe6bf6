//! A file's samples as they are, before anything is learnt from them.

mod decoding;
pub(crate) mod images;
mod labels;
mod numbers;
mod rows;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use orchestrator_vocabulary::SampleId;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::decoding::Decoding;
pub(crate) use self::images::ImageFiles;
pub(crate) use self::labels::{Interner, Label, Labels, plain_number};
pub(crate) use self::numbers::{Kind, Numbers, Stored};
pub(crate) use self::rows::Rows;
use crate::error::{DataError, Result, quoted};

pub(crate) struct Source {
    pub origin: Origin,
    pub len: usize,
    pub ids: Option<Texts>,
    pub inputs: Inputs,
    pub categorical: Vec<Labels>,
    pub targets: Targets,
    pub groups: Option<Labels>,
}

pub(crate) enum Inputs {
    Numbers(Numbers),
    Images(ImageFiles),
}

pub(crate) enum Targets {
    None,
    Labels(Labels),
    Numbers(Numbers),
}

impl Source {
    /// One that has no lines, ids, categories or groups.
    pub fn new(path: &Path, inputs: Inputs, targets: Targets) -> Self {
        let len = match &inputs {
            Inputs::Numbers(numbers) => numbers.len,
            Inputs::Images(files) => files.names.len(),
        };
        let origin = Origin { path: path.into(), lines: Vec::new() };
        Self { origin, len, ids: None, inputs, categorical: Vec::new(), targets, groups: None }
    }

    pub fn id(&self, row: usize) -> SampleId {
        self.ids
            .as_ref()
            .map_or(SampleId::Row(row as u64), |ids| SampleId::Name(ids.get(row).into()))
    }
}

/// Where samples came from, for messages.
pub(crate) struct Origin {
    pub path: PathBuf,
    /// In a text file, the line that each sample starts on; empty otherwise.
    pub lines: Vec<u32>,
}

impl Origin {
    pub fn row(&self, row: usize) -> String {
        self.lines
            .get(row)
            .map_or_else(|| format!("row {row} (counting from 0)"), |line| format!("row {line}"))
    }

    pub fn fault(&self, row: usize, column: &str, message: impl Display) -> DataError {
        let (path, row, column) = (self.path.display(), self.row(row), quoted(column));
        DataError::at_key("path", format!("{path}, {row}, column {column}: {message}"))
    }

    /// Refuses an id that two samples share.
    pub fn check_ids(&self, ids: &Texts, column: &str) -> Result<()> {
        let Some((first, second)) = ids.repeated() else { return Ok(()) };
        let message = format!("the id {} is also in {}", quoted(ids.get(first)), self.row(first));
        Err(self.fault(second, column, message).with_key("id"))
    }
}

/// Many short strings in one allocation.
#[derive(Clone, Default)]
pub(crate) struct Texts {
    text: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.ends.push(self.text.len());
    }

    pub fn get(&self, index: usize) -> &str {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| end + self.text.len()));
        self.text.push_str(&other.text);
    }

    /// The first entry that repeats an earlier one, after that one.
    pub fn repeated(&self) -> Option<(usize, usize)> {
        // Sorting hashes is several times faster than a map of the texts, and nearly always enough.
        let mut hashes: Vec<_> =
            (0..self.len()).map(|index| xxh3_64(self.get(index).as_bytes())).collect();
        hashes.sort_unstable();
        hashes.windows(2).find(|pair| pair[0] == pair[1])?;
        let mut seen = std::collections::HashMap::new();
        (0..self.len()).find_map(|index| Some((seen.insert(self.get(index), index)?, index)))
    }
}

impl<S: AsRef<str>> FromIterator<S> for Texts {
    fn from_iter<I: IntoIterator<Item = S>>(texts: I) -> Self {
        let mut all = Self::default();
        texts.into_iter().for_each(|text| all.push(text.as_ref()));
        all
    }
}
