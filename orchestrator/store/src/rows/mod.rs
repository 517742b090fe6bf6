//! Per-sample rows, for the metrics and handlers that need every sample. They are appended to a
//! file with no name, so memory stays flat however many there are.

mod entry;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::array::Column;
use crate::files::naming;

/// The field that says what the model makes of a sample: a class, labels or numbers.
pub const PREDICTION: &str = "prediction";
/// Ends the name of a field that says how much of another, padded one belongs to each sample.
pub const LENGTH_SUFFIX: &str = "_length";

/// One rank's share of one batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// Where its first sample stands in the phase's order.
    pub position: u64,
    pub ids: Vec<String>,
    /// The data names no ids, so they are row numbers.
    pub ids_are_rows: bool,
    pub fields: BTreeMap<String, Column>,
}

/// A clone is the log as it stands: appending to the original doesn't change it.
#[derive(Clone, Debug)]
pub struct RowLog {
    folder: Arc<PathBuf>,
    file: Option<Arc<File>>,
    length: u64,
}

impl RowLog {
    /// The file is made in `folder`, once there is a row.
    pub fn new(folder: &Path) -> Self {
        Self { folder: Arc::new(folder.to_owned()), file: None, length: 0 }
    }

    /// The log in the file at `path`, which is made if there is none, and outlasts this process.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(naming(path))?;
        let length = file.metadata()?.len();
        Ok(Self { file: Some(Arc::new(file)), length, ..Self::new(path.parent().unwrap_or(path)) })
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn append(&mut self, block: &Block) -> io::Result<()> {
        self.write_all(&entry::encode(block)?)
    }

    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| copy_range(file, 0..self.length, out))
    }

    /// Where each block lies, in the phase's order.
    pub fn index(&self) -> io::Result<Vec<Range<u64>>> {
        let (mut found, mut start) = (Vec::new(), 0);
        while let Some(file) = self.file.as_ref().filter(|_| start < self.length) {
            let mut head = [0; entry::HEAD_BYTES];
            file.read_exact_at(&mut head, start)?;
            let (position, length) = entry::decode_head(&head)?;
            let body = start + entry::HEAD_BYTES as u64;
            start = body.saturating_add(length);
            if start > self.length {
                return Err(entry::damaged());
            }
            found.push((position, body..start));
        }
        found.sort_by_key(|(position, _)| *position);
        Ok(found.into_iter().map(|(_, place)| place).collect())
    }

    /// One at a time, in the phase's order.
    pub fn blocks(&self) -> io::Result<impl Iterator<Item = io::Result<Block>>> {
        Ok(self.index()?.into_iter().map(|place| self.read(&place)))
    }

    pub fn read(&self, place: &Range<u64>) -> io::Result<Block> {
        let mut body = vec![0; (place.end - place.start) as usize];
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut body, place.start)?;
        entry::decode(&body)
    }
}

/// Takes whole entries, as [`RowLog::write_to`] gave them.
impl Write for RowLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let failed = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("can't keep per-sample rows in {}: {error}", self.folder.display()),
            )
        };
        let file = match &self.file {
            Some(file) => file,
            None => {
                self.file.insert(Arc::new(tempfile::tempfile_in(&*self.folder).map_err(failed)?))
            }
        };
        let written = file.write_at(bytes, self.length).map_err(failed)?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn copy_range(file: &File, range: Range<u64>, out: &mut dyn Write) -> io::Result<()> {
    const PIECE: u64 = 1 << 20;
    let mut buffer = vec![0; PIECE.min(range.end - range.start) as usize];
    for start in range.clone().step_by(PIECE as usize) {
        let piece = &mut buffer[..PIECE.min(range.end - start) as usize];
        file.read_exact_at(piece, start)?;
        out.write_all(piece)?;
    }
    Ok(())
}
