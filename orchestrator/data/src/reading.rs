//! What a reader is asked for, and where it says what it finds.

use std::fmt::Display;
use std::path::Path;
use std::sync::Mutex;

use orchestrator_config::options::data::SplitOptions;
use orchestrator_vocabulary::Task;

use crate::error::{DataError, Result};

/// Counts the corrections to the readers that change what a file gives. A run keeps the revision
/// that it began with, or its data would no longer be what it was trained on.
///
/// 1: Pillow's grey for 16-bit colour, images without an extension, and Parquet's binary values
/// and nested times.
/// 2: images with any extension.
pub(crate) const REVISION: u32 = 2;

pub(crate) struct Reading<'a> {
    pub path: &'a Path,
    pub options: &'a SplitOptions,
    /// Absent only for train, while all is learnt from it.
    pub trained: Option<Trained<'a>>,
    /// Absent if the targets themselves have to tell.
    pub task: Option<Task>,
    /// See [`REVISION`].
    pub revision: u32,
    pub group: Option<&'a str>,
    pub targets_optional: bool,
    /// If no input after that many will be asked for.
    pub first_rows: Option<u64>,
    pub progress: &'a (dyn Fn() + Sync),
    /// The keys that may be meant for a split of another format.
    pub shared: Vec<String>,
    pub notes: &'a Mutex<Vec<String>>,
    pub warnings: &'a Mutex<Vec<String>>,
}

/// The columns that the model is trained on, which other splits must have too.
pub(crate) struct Trained<'a> {
    pub numbers: &'a [String],
    pub categorical: Vec<&'a str>,
    pub targets: &'a [String],
}

impl Reading<'_> {
    pub fn note(&self, note: impl Display) {
        self.add_to(self.notes, note);
    }

    pub fn warn(&self, warning: impl Display) {
        self.add_to(self.warnings, warning);
    }

    fn add_to(&self, notes: &Mutex<Vec<String>>, note: impl Display) {
        let note = format!("{}: {note}", self.path.display());
        if let Ok(mut notes) = notes.lock()
            && !notes.contains(&note)
        {
            notes.push(note);
        }
    }

    pub fn fault(&self, message: impl Display) -> DataError {
        DataError::in_file(self.path, message)
    }

    /// Reports progress at every few thousandth row.
    pub fn tick(&self, row: usize) {
        if row.is_multiple_of(4096) {
            (self.progress)();
        }
    }

    /// The target columns: the split's own, or else train's.
    pub fn targets(&self) -> &[String] {
        match (&self.options.target, &self.trained) {
            (Some(names), _) => names.as_slice(),
            (None, Some(trained)) => trained.targets,
            (None, None) => &[],
        }
    }

    pub fn trained_numbers(&self) -> &[String] {
        self.trained.as_ref().map_or(&[], |trained| trained.numbers)
    }

    /// Refuses keys that mean nothing for `what` is being read, such as "a table". Those that
    /// may be defaults meant for another split's format are only pointed out.
    pub fn without(&self, what: &str, keys: &[(&str, bool)]) -> Result<()> {
        for (key, _) in keys.iter().filter(|(_, is_given)| *is_given) {
            let message = format!("`{key}` has no meaning for {what}");
            if self.trained.is_none() && !self.shared.iter().any(|shared| shared == key) {
                return Err(self.fault(message).with_key(key));
            }
            self.note(message);
        }
        Ok(())
    }

    /// [`without`](Self::without) the keys that name a table's columns.
    pub fn without_columns(&self, what: &str) -> Result<()> {
        let SplitOptions { id, features, categorical, image, .. } = self.options;
        let keys = [
            ("id", id.is_some()),
            ("features", features.is_some()),
            ("categorical", categorical.is_some()),
            ("group", self.group.is_some()),
            ("image", image.is_some()),
            ("decimal", self.options.decimal.is_some()),
            ("missing_values", self.options.missing_values.is_some()),
        ];
        self.without(what, &keys)?;
        self.without_text(what)
    }

    /// [`without`](Self::without) the keys that say how a text file is written.
    pub fn without_text(&self, what: &str) -> Result<()> {
        self.without(what, &[("encoding", self.options.encoding.is_some())])?;
        self.without_delimiters(what)
    }

    pub fn without_delimiters(&self, what: &str) -> Result<()> {
        let SplitOptions { delimiter, header, skip_rows, .. } = self.options;
        let keys = [
            ("delimiter", delimiter.is_some()),
            ("header", header.is_some()),
            ("skip_rows", skip_rows.is_some()),
        ];
        self.without(what, &keys)
    }
}
