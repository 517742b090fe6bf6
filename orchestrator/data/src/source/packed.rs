//! Images inside tar and Parquet files, read in place by their position.

use std::collections::VecDeque;
use std::error::Error;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::SerializedPageReader;

use super::{Origin, Texts, snappy};
use crate::buffer::Buffer;
use crate::error::{DataError, Result, quoted};
use crate::limits;

/// About how many bytes of images are shuffled among each other, where they lie in pages.
const WINDOW_BYTES: u64 = 256 << 20;
const MOST_BLOCKS_IN_A_WINDOW: u64 = 128;
/// A large file's footer takes longer to parse than a page, but all files' would fill the memory.
const FOOTERS_KEPT: usize = 16;

/// Where an image lies in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Absent,
    Plain {
        start: u64,
        len: u32,
    },
    /// In the [`snappy`] frames that are `stored` there and unpack to `unpacked` bytes.
    Snappy {
        start: u64,
        stored: u32,
        unpacked: u32,
        skip: u32,
        len: u32,
    },
    /// In a Parquet page that can only be unpacked whole.
    Paged {
        page: Page,
        index: u32,
        len: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Page {
    pub group: u32,
    pub column: u32,
    /// Its first row in the group, and how many it has.
    pub first: u32,
    pub rows: u32,
}

/// A place as the index stores it.
pub(crate) type Words = [u32; 8];

impl Place {
    pub fn len(self) -> u32 {
        Words::from(self)[1]
    }
}

impl From<Place> for Words {
    fn from(place: Place) -> Self {
        match place {
            Place::Absent => [0; 8],
            Place::Plain { start, len } => [1, len, (start >> 32) as u32, start as u32, 0, 0, 0, 0],
            Place::Snappy { start, stored, unpacked, skip, len } => {
                [2, len, (start >> 32) as u32, start as u32, stored, unpacked, skip, 0]
            }
            Place::Paged { page: Page { group, column, first, rows }, index, len } => {
                [3, len, group, column, first, rows, index, 0]
            }
        }
    }
}

impl From<Words> for Place {
    fn from(words: Words) -> Self {
        let start = u64::from(words[2]) << 32 | u64::from(words[3]);
        match words {
            [1, len, ..] => Self::Plain { start, len },
            [2, len, _, _, stored, unpacked, skip, _] => {
                Self::Snappy { start, stored, unpacked, skip, len }
            }
            [3, len, group, column, first, rows, index, _] => {
                Self::Paged { page: Page { group, column, first, rows }, index, len }
            }
            _ => Self::Absent,
        }
    }
}

/// The values that were used last, the newest first. One thread makes each, and others wait for it.
struct Recent<K, V>(Mutex<VecDeque<(K, Slot<V>)>>);
type Slot<V> = Arc<OnceLock<Result<Arc<V>, String>>>;

impl<K: PartialEq, V> Recent<K, V> {
    fn get(
        &self,
        key: K,
        kept: usize,
        make: impl FnOnce() -> Result<V, Box<dyn Error>>,
    ) -> Result<Arc<V>, String> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.iter().position(|(its, _)| *its == key);
        let slot = known.and_then(|at| all.remove(at)).map(|it| it.1).unwrap_or_default();
        all.push_front((key, Arc::clone(&slot)));
        all.truncate(kept);
        drop(all);
        slot.get_or_init(|| make().map(Arc::new).map_err(|error| error.to_string())).clone()
    }
}

pub(crate) struct Packed {
    origin: Origin,
    column: String,
    ids: Option<Texts>,
    places: Buffer<Words>,
    /// The row at which each block starts. Empty unless some images are [`Place::Paged`].
    pub blocks: Buffer<u32>,
    pub blocks_in_a_window: usize,
    /// Each part's, when it was opened.
    versions: Vec<Option<(u64, SystemTime)>>,
    /// By part and page: its images, by their rows in it.
    pages: Recent<(usize, Page), Vec<Bytes>>,
    footers: Recent<usize, ParquetMetaData>,
}

fn version(file: std::io::Result<fs::Metadata>) -> Option<(u64, SystemTime)> {
    file.ok().and_then(|file| Some((file.len(), file.modified().ok()?)))
}

impl Packed {
    /// `bytes` is the length of all the images together.
    pub fn new(
        (origin, ids): (&Origin, &Option<Texts>),
        column: &str,
        places: Buffer<Words>,
        blocks: Buffer<u32>,
        bytes: u64,
    ) -> Self {
        let block_bytes = bytes / blocks.len().max(1) as u64;
        let fitting = (WINDOW_BYTES / block_bytes.max(1)).clamp(2, MOST_BLOCKS_IN_A_WINDOW);
        Self {
            versions: origin.parts.iter().map(|(_, path)| version(fs::metadata(path))).collect(),
            origin: origin.clone(),
            column: column.into(),
            ids: ids.clone(),
            places,
            blocks,
            blocks_in_a_window: fitting as usize,
            pages: Recent(Mutex::default()),
            footers: Recent(Mutex::default()),
        }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn place(&self, row: usize) -> Place {
        self.places[row].into()
    }

    pub fn has_pages(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Threads that read ahead are in the next window while others are still in this one.
    pub fn pages_kept(&self) -> usize {
        2 * self.blocks_in_a_window
    }

    pub fn fault(&self, row: usize, message: impl Display) -> DataError {
        let id = self.ids.as_ref().map(|ids| format!("the sample {} ", quoted(ids.get(row))));
        self.origin.fault(row, &self.column, format!("{}{message}", id.unwrap_or_default()))
    }

    pub fn read(&self, row: usize) -> Result<Bytes> {
        let (part, place) = (self.origin.part_of(row), self.place(row));
        if u64::from(place.len()) > limits::IMAGE_BYTES {
            return Err(self.fault(row, limits::past_image_bytes()).of_bad_sample());
        }
        let stored = |start, len| -> Result<_, Box<dyn Error>> {
            let mut bytes = vec![0; len as usize];
            self.open(part)?.read_exact_at(&mut bytes, start)?;
            Ok(Bytes::from(bytes))
        };
        let read = match place {
            Place::Absent => return Err(self.fault(row, "has no image").of_bad_sample()),
            Place::Plain { start, len } => stored(start, len),
            Place::Snappy { start, stored: length, unpacked, skip, len } => stored(start, length)
                .and_then(|frames| Ok(snappy::unpack(&frames, unpacked)?))
                .map(|bytes| Bytes::from(bytes).slice(skip as usize..(skip + len) as usize)),
            Place::Paged { page, index, .. } => self.in_page(part, page, index as usize),
        };
        read.map_err(|error| self.fault(row, format!("can't be read: {error}")))
    }

    fn open(&self, part: usize) -> Result<File, Box<dyn Error>> {
        let file = File::open::<&Path>(&self.origin.parts[part].1)?;
        match version(file.metadata()) == self.versions[part] {
            true => Ok(file),
            false => Err("the file has changed since the run began".into()),
        }
    }

    fn in_page(&self, part: usize, page: Page, index: usize) -> Result<Bytes, Box<dyn Error>> {
        let images = self.pages.get((part, page), self.pages_kept(), || self.unpack(part, page))?;
        Ok(images.get(index).ok_or("its page is shorter than it was")?.clone())
    }

    fn unpack(&self, part: usize, page: Page) -> Result<Vec<Bytes>, Box<dyn Error>> {
        let file = self.open(part)?;
        let parse = || Ok(ParquetMetaDataReader::new().parse_and_finish(&file)?);
        let footer = self.footers.get(part, FOOTERS_KEPT, parse)?;
        let group = footer.row_group(page.group as usize);
        let column = group.column(page.column as usize);
        let pages =
            SerializedPageReader::new(Arc::new(file), column, group.num_rows() as usize, None)?;
        let mut reader =
            ColumnReaderImpl::<ByteArrayType>::new(column.column_descr_ptr(), Box::new(pages));
        let present = column.column_descr().max_def_level();
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        reader.skip_records(page.first as usize)?;
        reader.read_records(page.rows as usize, Some(&mut levels), None, &mut values)?;
        levels.resize(page.rows as usize, present);
        // As copies, they don't keep a whole dictionary in memory.
        let mut values = values.iter().map(|value| Bytes::copy_from_slice(value.data()));
        let image = |level| if level == present { values.next() } else { None };
        Ok(levels.into_iter().map(image).map(Option::unwrap_or_default).collect())
    }
}
