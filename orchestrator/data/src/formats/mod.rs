//! One reader per file format, each giving a [`Source`].

mod archive;
mod arrays;
mod csv;
mod folder;
mod header;
mod idx;
mod jsonl;
mod npy;
mod parquet;
mod rows;
mod text;

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex};

use orchestrator_config::options::data::SplitOptions;
use orchestrator_vocabulary::Task;

use crate::Fitted;
use crate::error::{DataError, Result};
use crate::source::{Bytes, Inputs, Source, Targets, images};

/// What a reader is asked for.
pub(crate) struct Reading<'a> {
    pub path: &'a Path,
    pub options: &'a SplitOptions,
    /// Absent only while it is being learnt.
    pub fitted: Option<&'a Fitted>,
    /// Absent if the targets themselves have to tell.
    pub task: Option<Task>,
    /// See [`REVISION`](crate::fitted::REVISION).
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
        match (&self.options.target, self.fitted) {
            (Some(names), _) => names.as_slice(),
            (None, Some(fitted)) => &fitted.target_names,
            (None, None) => &[],
        }
    }

    /// Refuses keys that mean nothing for `what` is being read, such as "a table". Those that
    /// may be defaults meant for another split's format are only pointed out.
    pub fn without(&self, what: &str, keys: &[(&str, bool)]) -> Result<()> {
        for (key, _) in keys.iter().filter(|(_, is_given)| *is_given) {
            let message = format!("`{key}` has no meaning for {what}");
            if self.fitted.is_none() && !self.shared.iter().any(|shared| shared == key) {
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
    fn without_text(&self, what: &str) -> Result<()> {
        self.without(what, &[("encoding", self.options.encoding.is_some())])?;
        self.without_delimiters(what)
    }

    fn without_delimiters(&self, what: &str) -> Result<()> {
        let SplitOptions { delimiter, header, skip_rows, .. } = self.options;
        let keys = [
            ("delimiter", delimiter.is_some()),
            ("header", header.is_some()),
            ("skip_rows", skip_rows.is_some()),
        ];
        self.without(what, &keys)
    }

    /// [`without`](Self::without) the keys for images that `inputs` aren't.
    fn without_other_images(&self, inputs: &Inputs) -> Result<()> {
        let (what, used): (_, &[_]) = match inputs {
            Inputs::Images(_) if self.path.is_dir() => ("a folder of images", &["verify_images"]),
            Inputs::Images(_) => ("a table of image files", &["verify_images", "image_root"]),
            Inputs::Numbers(numbers) if numbers.shape.len() > 2 => ("an array", &["layout"]),
            Inputs::Numbers(_) => ("samples that aren't images", &[]),
        };
        let keys = [
            ("layout", self.options.layout.is_some()),
            ("image_root", self.options.image_root.is_some()),
            ("verify_images", self.options.verify_images),
        ];
        self.without(what, &keys.map(|(key, is_given)| (key, is_given && !used.contains(&key))))
    }
}

pub(crate) fn read(reading: &Reading) -> Result<Source> {
    let mut source =
        if reading.path.is_dir() { folder::read(reading)? } else { read_file(reading)? };
    reading.without_other_images(&source.inputs)?;
    if reading.fitted.is_some_and(|fitted| fitted.task.is_none()) {
        source.targets = Targets::None;
    }
    let (key, message) = match (&source.targets, reading.task) {
        (Targets::None, Some(_)) if !reading.targets_optional => (
            "target",
            "has no targets; name their column or array with `target`, or their file with \
             `labels`, or give images a folder per class",
        ),
        (Targets::Labels(_), Some(Task::Regression | Task::Multilabel)) => {
            ("task", "its targets are class names, so the task must be classification")
        }
        _ => return Ok(source),
    };
    Err(reading.fault(message).with_key(key))
}

/// The content tells the format; only safetensors, which has no signature, needs its extension.
fn read_file(reading: &Reading) -> Result<Source> {
    let stored = Bytes::as_stored(reading.path)?;
    if images::is_image(reading.path) {
        return folder::read_single(stored.len() as u64, reading);
    }
    let first = |rows| idx::open_first(&stored, rows, "data", reading.progress);
    if let Some(numbers) = reading.first_rows.and_then(first) {
        return arrays::read_single(arrays::Array::Numbers(numbers), reading);
    }
    let bytes = Arc::new(stored.unpacked(reading.path, reading.progress)?);
    if let Some(array) = arrays::open(&bytes, "data") {
        return arrays::read_single(array.map_err(|fault| reading.fault(fault))?, reading);
    }
    reading
        .without("this format; use `target`", &[("labels", reading.options.labels.is_some())])?;
    let extension = reading.path.extension().unwrap_or_default().to_ascii_lowercase();
    match &bytes[..] {
        _ if extension == "safetensors" => archive::read_safetensors(&bytes, reading),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => archive::read_npz(&bytes, reading),
        [b'P', b'A', b'R', b'1', 0..=0x1f, ..] => {
            reading.without_text("Parquet")?;
            parquet::read(&bytes, reading)
        }
        [] => Err(reading.fault("is empty")),
        _ if ["npy", "npz", "parquet"].iter().any(|binary| extension == *binary) => {
            Err(reading.fault(format!("doesn't start as a .{} file does", extension.display())))
        }
        _ => {
            let text = text::decode(&bytes, reading)?;
            if jsonl::is_json(&text) || extension == "jsonl" || extension == "ndjson" {
                reading.without_delimiters("JSON Lines")?;
                jsonl::read(&text, reading)
            } else {
                csv::read(&text, reading)
            }
        }
    }
}
