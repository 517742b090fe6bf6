//! What a reader is asked for, and where it says what it finds.

use std::fmt::Display;
use std::path::Path;
use std::sync::Mutex;

use orchestrator_config::options::data::{InputType, OnBadSample, SplitOptions};
use orchestrator_vocabulary::Task;

use crate::Cache;
use crate::error::{DataError, Result};

/// Counts the corrections to the readers that change what a file gives. A run keeps the revision
/// that it began with, or its data would no longer be what it was trained on.
///
/// 1: Pillow's grey for 16-bit colour, images without an extension, and Parquet's binary values
/// and nested times.
/// 2: images with any extension.
/// 3: another resizer, and fingerprints of images' bytes in place of their pixels.
pub(crate) const REVISION: u32 = 3;

#[derive(Clone)]
pub(crate) struct Reading<'a> {
    /// The split's, or that of the part being read.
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
    pub is_predicted: bool,
    /// If no input after that many will be asked for.
    pub first_rows: Option<u64>,
    pub progress: &'a (dyn Fn() + Sync),
    pub cache: &'a Cache,
    /// The keys that may be meant for a split of another format.
    pub shared: Vec<String>,
    pub notes: &'a Mutex<Vec<String>>,
    pub warnings: &'a Mutex<Vec<String>>,
}

/// The columns that the model is trained on, which other splits must have too.
#[derive(Clone, Debug)]
pub(crate) struct Trained<'a> {
    pub numbers: &'a [String],
    pub categorical: Vec<&'a str>,
    pub texts: &'a [String],
    pub targets: &'a [String],
    pub dtype: InputType,
}

fn add(notes: &Mutex<Vec<String>>, note: String) {
    if let Ok(mut notes) = notes.lock()
        && !notes.contains(&note)
    {
        notes.push(note);
    }
}

impl<'a> Reading<'a> {
    pub fn of_part(&self, path: &'a Path) -> Self {
        Self { path, ..self.clone() }
    }

    pub fn dtype(&self) -> InputType {
        self.trained.as_ref().map_or(self.options.dtype, |trained| trained.dtype)
    }

    pub fn texts(&self) -> &[String] {
        self.trained.as_ref().map_or(self.options.texts(), |trained| trained.texts)
    }

    pub fn skips(&self) -> bool {
        self.options.on_bad_sample == OnBadSample::Skip
    }

    /// What was read of some samples. Bad ones are left out if `on_bad_sample` allows it, unless all are.
    pub fn without_bad_samples<T>(&self, mut read: Vec<Result<T>>) -> Result<Vec<T>> {
        if self.skips() && read.iter().any(Result::is_ok) {
            read.retain(|each| !each.as_ref().is_err_and(|error| error.is_bad_sample));
        }
        read.into_iter().collect()
    }
    pub fn note(&self, note: impl Display) {
        self.add_to(self.notes, note);
    }

    /// Only a note, unless rows will be missed among predictions.
    pub fn warn(&self, warning: impl Display) {
        self.add_to(if self.is_predicted { self.warnings } else { self.notes }, warning);
    }

    pub fn always_warn(&self, warning: impl Display) {
        self.add_to(self.warnings, warning);
    }

    /// Says what an earlier reading said.
    pub fn repeat(&self, notes: &[String], warnings: &[String]) {
        notes.iter().for_each(|note| add(self.notes, note.clone()));
        warnings.iter().for_each(|warning| add(self.warnings, warning.clone()));
    }

    fn add_to(&self, notes: &Mutex<Vec<String>>, note: impl Display) {
        add(notes, format!("{}: {note}", self.path.display()));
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
            ("mask", self.options.mask.is_some()),
            ("text", self.options.text.is_some()),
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
