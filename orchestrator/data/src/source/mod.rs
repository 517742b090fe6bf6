//! A split's samples as its files have them, before anything is learnt from them.

mod decoding;
pub(crate) mod images;
mod labels;
pub(crate) mod masks;
mod numbers;
mod packed;
mod pixels;
mod rows;
pub(crate) mod snappy;
mod texts;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orchestrator_vocabulary::SampleId;

pub(crate) use self::decoding::{Decoding, Treatment};
pub(crate) use self::images::{Images, Store};
pub(crate) use self::labels::{Interner, Label, Labels, plain_number};
pub(crate) use self::numbers::{Kind, NO_WHOLE_NUMBER, Numbers, Stored};
pub(crate) use self::packed::{Packed, Page, Place, Words};
pub(crate) use self::rows::Rows;
pub(crate) use self::texts::{TextList, Texts};
use crate::buffer::Buffer;
use crate::error::{DataError, Result, quoted};

pub(crate) struct Source {
    pub origin: Origin,
    pub len: usize,
    pub ids: Option<Texts>,
    pub inputs: Inputs,
    pub categorical: Vec<Labels>,
    /// By the names that `text` gives them.
    pub texts: Vec<(String, Texts)>,
    pub targets: Targets,
    /// With them, `targets` has only the labels that occur in them, if they are classes.
    pub masks: Option<Images>,
    pub groups: Option<Labels>,
}

pub(crate) enum Inputs {
    Numbers(Numbers),
    Images(Images),
}

pub(crate) enum Targets {
    None,
    Labels(Labels),
    Numbers(Numbers),
}

impl Inputs {
    /// A table's number columns.
    pub fn columns(&self) -> &[String] {
        match self {
            Self::Numbers(numbers) if numbers.is_table => &numbers.names,
            _ => &[],
        }
    }

    pub fn images(&self) -> Option<&Images> {
        if let Self::Images(images) = self { Some(images) } else { None }
    }
}

impl Source {
    /// One that has nothing but inputs and targets.
    pub fn new(origin: Origin, inputs: Inputs, targets: Targets) -> Self {
        let len = match &inputs {
            Inputs::Numbers(numbers) => numbers.len,
            Inputs::Images(images) => images.len(),
        };
        let (categorical, texts) = (Vec::new(), Vec::new());
        Self {
            origin,
            len,
            ids: None,
            inputs,
            categorical,
            texts,
            targets,
            masks: None,
            groups: None,
        }
    }

    pub fn id(&self, row: usize) -> SampleId {
        self.ids
            .as_ref()
            .map_or(SampleId::Row(row as u64), |ids| SampleId::Name(ids.get(row).into()))
    }

    pub fn has_targets(&self) -> bool {
        self.masks.is_some() || !matches!(self.targets, Targets::None)
    }

    pub fn packed(&self) -> Option<&Packed> {
        self.inputs.images()?.packed()
    }
}

/// Where samples came from.
#[derive(Clone)]
pub(crate) struct Origin {
    /// As the experiment names it.
    pub path: PathBuf,
    /// Each file, after its first row.
    pub parts: Arc<[(usize, PathBuf)]>,
    /// In a text file, the line that each sample starts on; 0 or empty otherwise.
    pub lines: Buffer<u32>,
}

/// What messages call a row of one file.
pub(crate) fn row_name(line: Option<usize>, row: usize) -> String {
    line.map_or_else(|| format!("row {row} (counting from 0)"), |line| format!("row {line}"))
}

pub(crate) fn cell_fault(path: &Path, row: &str, column: &str, message: impl Display) -> DataError {
    let (path, column) = (path.display(), quoted(column));
    DataError::at_key("path", format!("{path}, {row}, column {column}: {message}"))
}

impl Origin {
    /// `files` have so many rows each.
    pub fn new(path: &Path, files: &[PathBuf], lengths: impl Iterator<Item = usize>) -> Self {
        let starts = lengths.scan(0, |sum, length| Some(std::mem::replace(sum, *sum + length)));
        let parts = starts.zip(files.iter().cloned()).collect();
        Self { path: path.into(), parts, lines: Buffer::default() }
    }

    pub fn of_one(path: &Path) -> Self {
        Self::new(path, &[path.into()], [0].into_iter())
    }

    pub fn part_of(&self, row: usize) -> usize {
        self.parts.partition_point(|(start, _)| *start <= row) - 1
    }

    fn locate(&self, row: usize) -> (&Path, String) {
        let (start, path) = &self.parts[self.part_of(row)];
        let line = self.lines.get(row).filter(|line| **line > 0).map(|line| *line as usize);
        (path, row_name(line, row - start))
    }

    pub fn row(&self, row: usize) -> String {
        match self.locate(row) {
            (path, row) if self.parts.len() > 1 => format!("{row} of {}", path.display()),
            (_, row) => row,
        }
    }

    pub fn fault(&self, row: usize, column: &str, message: impl Display) -> DataError {
        let (path, row) = self.locate(row);
        cell_fault(path, &row, column, message)
    }

    /// Refuses an id that two samples share.
    pub fn check_ids(&self, ids: &Texts, column: &str) -> Result<()> {
        let Some((first, second)) = ids.repeated() else { return Ok(()) };
        let message = format!("the id {} is also in {}", quoted(ids.get(first)), self.row(first));
        Err(self.fault(second, column, message).with_key("id"))
    }
}
