//! Finding where each value of a binary column lies in its file.
//!
//! The library decodes the column. Its values are slices of their pages, so noting which bytes it
//! reads for each page, and what it unpacks them to, tells where each value came from.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page as Unpacked, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::ByteArrayType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, FileReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::source::snappy::{self, FRAME};
use crate::source::{Page, Place};

/// The first that isn't null, in the first row group.
pub(super) fn first_value(file: &impl FileReader, column: usize) -> Option<Vec<u8>> {
    let group = (file.num_row_groups() > 0).then(|| file.get_row_group(0))?.ok()?;
    let mut reader =
        get_typed_column_reader::<ByteArrayType>(group.get_column_reader(column).ok()?);
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    while values.is_empty()
        && reader.read_records(1, Some(&mut levels), None, &mut values).ok()?.0 > 0
    {}
    Some(values.first()?.data().to_vec())
}

/// How a page's bytes can be found in the file.
enum Storage {
    Plain {
        start: u64,
    },
    /// The page starts with `levels` bytes that aren't compressed. `frames` are places in the file.
    Snappy {
        levels: usize,
        frames: Vec<u64>,
    },
    Whole,
}

/// What the library has read last.
#[derive(Default)]
struct Noted {
    stored: (u64, Bytes),
    /// The dictionary and the data page, as they are unpacked.
    pages: [Option<(Bytes, Storage)>; 2],
    /// The data page's first row in its group, and how many it has.
    rows: (u32, u32),
}

struct NotingFile {
    file: File,
    noted: Mutex<Noted>,
}

impl NotingFile {
    fn noted(&self) -> MutexGuard<'_, Noted> {
        self.noted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Length for NotingFile {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for NotingFile {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = self.file.get_bytes(start, length)?;
        self.noted().stored = (start, bytes.clone());
        Ok(bytes)
    }
}

struct NotingPages {
    pages: SerializedPageReader<NotingFile>,
    file: Arc<NotingFile>,
    is_snappy: bool,
}

impl NotingPages {
    fn note(&self, page: &Unpacked) {
        let mut noted = self.file.noted();
        let (start, stored) = std::mem::take(&mut noted.stored);
        let levels = match page {
            Unpacked::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                (def_levels_byte_len + rep_levels_byte_len) as usize
            }
            _ => 0,
        };
        let in_frames = || {
            let frames = snappy::frames(stored.get(levels..).filter(|_| self.is_snappy)?)?;
            let frames = frames.into_iter().map(|at| start + (levels + at) as u64).collect();
            Some(Storage::Snappy { levels, frames })
        };
        let is_plain = page.buffer().as_ptr() == stored.as_ptr();
        let storage = if is_plain { Some(Storage::Plain { start }) } else { in_frames() };
        if page.is_data_page() {
            noted.rows = (noted.rows.0 + noted.rows.1, page.num_values());
        }
        let kept = (page.buffer().clone(), storage.unwrap_or(Storage::Whole));
        noted.pages[usize::from(page.is_data_page())] = Some(kept);
    }
}

impl PageReader for NotingPages {
    fn get_next_page(&mut self) -> Result<Option<Unpacked>> {
        Ok(self.pages.get_next_page()?.inspect(|page| self.note(page)))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for NotingPages {
    type Item = Result<Unpacked>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// The places of a column's values, row after row.
pub(super) struct Places<'a> {
    file: Arc<NotingFile>,
    metadata: &'a ParquetMetaData,
    column: usize,
    /// The next row group, and the reader and the next row of the one before it.
    next_group: usize,
    reader: Option<ColumnReaderImpl<ByteArrayType>>,
    row: u32,
}

impl<'a> Places<'a> {
    pub fn new(path: &Path, metadata: &'a ParquetMetaData, column: usize) -> Result<Self> {
        let file = Arc::new(NotingFile { file: File::open(path)?, noted: Mutex::default() });
        Ok(Self { file, metadata, column, next_group: 0, reader: None, row: 0 })
    }

    pub fn next(&mut self) -> Result<Place> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        while self.reader.as_mut().map_or(Ok(0), |reader| {
            reader.read_records(1, Some(&mut levels), None, &mut values).map(|counts| counts.0)
        })? == 0
        {
            self.open_group()?;
        }
        self.row += 1;
        Ok(values.first().map_or(Place::Absent, |value| self.place_of(value.data())))
    }

    fn open_group(&mut self) -> Result<()> {
        let group = self.metadata.row_groups().get(self.next_group);
        let group = group.ok_or(ParquetError::EOF("it has fewer images than rows".into()))?;
        let (chunk, file) = (group.column(self.column), Arc::clone(&self.file));
        *file.noted() = Noted::default();
        let pages =
            SerializedPageReader::new(file.clone(), chunk, group.num_rows() as usize, None)?;
        let pages =
            NotingPages { pages, file, is_snappy: chunk.compression() == Compression::SNAPPY };
        self.reader = Some(ColumnReaderImpl::new(chunk.column_descr_ptr(), Box::new(pages)));
        (self.next_group, self.row) = (self.next_group + 1, 0);
        Ok(())
    }

    fn place_of(&self, value: &[u8]) -> Place {
        let (noted, len) = (self.file.noted(), value.len() as u32);
        let in_page = |(bytes, storage): &(Bytes, Storage)| {
            let offset = (value.as_ptr().addr()).checked_sub(bytes.as_ptr().addr())?;
            match storage {
                _ if offset + value.len() > bytes.len() => None,
                Storage::Plain { start } => {
                    Some(Place::Plain { start: start + offset as u64, len })
                }
                Storage::Snappy { levels, frames } => {
                    let offset = offset.checked_sub(*levels)?;
                    let (first, end) = (offset / FRAME, (offset + value.len()).div_ceil(FRAME));
                    let (start, stored) = (*frames.get(first)?, frames.get(end)? - frames[first]);
                    let unpacked = (end * FRAME).min(bytes.len() - levels) - first * FRAME;
                    let [stored, unpacked, skip] =
                        [stored as usize, unpacked, offset % FRAME].map(|it| it as u32);
                    Some(Place::Snappy { start, stored, unpacked, skip, len })
                }
                Storage::Whole => None,
            }
        };
        if value.is_empty() {
            return Place::Absent;
        }
        noted.pages.iter().flatten().find_map(in_page).unwrap_or_else(|| {
            let (group, column, (first, rows)) =
                (self.next_group as u32 - 1, self.column as u32, noted.rows);
            Place::Paged {
                page: Page { group, column, first, rows },
                index: self.row - 1 - first,
                len,
            }
        })
    }
}
