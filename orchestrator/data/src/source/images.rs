//! Images, in files of their own or inside larger ones, decoded on demand.

use std::fs::{self, File};
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use orchestrator_config::options::images::MAX_IMAGE_SIDE;

use super::{Packed, Rows, Texts};
use crate::error::{DataError, Result, without_panic};
use crate::reading::Reading;
use crate::{limits, threads};

/// Up to this size, all of a split's files are decoded before training.
const MOST_BYTES_SURVEYED: u64 = 64 << 20;
/// Past it, this many are.
const IMAGES_SURVEYED: usize = 256;

/// Some can't be decoded, but passing over them would lose samples.
const EXTENSIONS: &[&str] = &[
    "avif", "bmp", "gif", "heic", "jfif", "jpe", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff",
    "webp",
];
/// Since revision 2.
const PNM_EXTENSIONS: &[&str] = &["pam", "pbm", "pnm"];
/// Backups, and cameras' raw files, which pass for TIFF with their thumbnails.
const NO_SAMPLES: &[&str] = &["arw", "bak", "cr2", "dng", "nef", "orig", "pef"];

fn has_extension(path: &Path, among: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    among.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn has_image_extension(path: &Path, revision: u32) -> bool {
    has_extension(path, EXTENSIONS) || (revision >= 2 && has_extension(path, PNM_EXTENSIONS))
}

/// Whether a file in a folder of images is one of them.
pub(crate) fn is_sample(path: &Path, revision: u32) -> bool {
    let may_be = match path.extension() {
        None => revision >= 1,
        Some(_) => revision >= 2 && !has_extension(path, NO_SAMPLES),
    };
    has_image_extension(path, revision) || (may_be && is_image(path))
}

/// Whether a file that no reader takes was meant for an image.
pub(crate) fn looks_like_image(path: &Path, bytes: &[u8]) -> bool {
    let is_binary = bytes.iter().take(32).any(|byte| *byte == 0);
    is_binary && (image::guess_format(bytes).is_ok() || has_extension(path, EXTENSIONS))
}

/// By its header: a table may well start with `BM` or `P1`, as some formats do.
pub(crate) fn is_image(path: &Path) -> bool {
    let reader = File::open(path).map(BufReader::new).map(ImageReader::new);
    let reader = reader.and_then(ImageReader::with_guessed_format);
    reader.is_ok_and(|reader| reader.into_dimensions().is_ok())
}

pub(crate) struct Images {
    pub store: Store,
    /// Of all the images together.
    pub bytes: u64,
}

pub(crate) enum Store {
    Files { root: PathBuf, names: Texts },
    Packed(Box<Packed>),
}

pub(crate) struct Seen {
    pub row: usize,
    /// `[height, width]`
    pub size: [usize; 2],
    pub has_colour: bool,
}

impl Seen {
    pub fn of(row: usize, image: &DynamicImage) -> Self {
        let size = [image.height(), image.width()].map(|side| side as usize);
        Self { row, size, has_colour: image.color().has_color() }
    }
}

impl Images {
    pub fn len(&self) -> usize {
        match &self.store {
            Store::Files { names, .. } => names.len(),
            Store::Packed(packed) => packed.len(),
        }
    }

    pub fn packed(&self) -> Option<&Packed> {
        if let Store::Packed(packed) = &self.store { Some(packed) } else { None }
    }

    pub fn fault(&self, row: usize, message: impl std::fmt::Display) -> DataError {
        match &self.store {
            Store::Files { root, names } => DataError::in_file(&root.join(names.get(row)), message),
            Store::Packed(packed) => packed.fault(row, message),
        }
    }

    /// Of an image as it is stored.
    pub fn size(&self, row: usize) -> Option<u64> {
        match &self.store {
            Store::Files { root, names } => {
                Some(fs::metadata(root.join(names.get(row))).ok()?.len())
            }
            Store::Packed(packed) => Some(packed.place(row).len().into()),
        }
    }

    /// An image as it is stored.
    pub fn read(&self, row: usize) -> Result<Bytes> {
        let (root, path) = match &self.store {
            Store::Files { root, names } => (root, root.join(names.get(row))),
            Store::Packed(packed) => return packed.read(row),
        };
        let read = || match fs::metadata(&path)?.len() > limits::IMAGE_BYTES {
            true => Err(std::io::Error::other(limits::past_image_bytes())),
            false => fs::read(&path),
        };
        read().map(Bytes::from).map_err(|error| {
            let fault = self.fault(row, format!("can't be read as an image: {error}"));
            // A disk that has gone away is no fault of one sample.
            if root.is_dir() { fault.of_bad_sample() } else { fault }
        })
    }

    /// What `decode` makes of an image's bytes. Its failure is that of a bad sample.
    pub fn decode_with<T>(&self, row: usize, what: &str, decode: Decoder<T>) -> Result<T> {
        let bytes = self.read(row)?;
        let decoded = without_panic(|| decode(&bytes).map_err(|error| error.to_string())).flatten();
        decoded.map_err(|why| {
            self.fault(row, format!("can't be read as {what}: {why}")).of_bad_sample()
        })
    }

    pub fn decode(&self, row: usize) -> Result<DynamicImage> {
        self.decode_with(row, "an image", decode)
    }

    /// `most` of `rows`, spread over them. Those in compressed pages are taken in a few runs.
    pub fn some_of(&self, rows: &Rows, most: usize) -> Vec<usize> {
        const RUNS: usize = 16;
        match self.packed().is_some_and(|packed| packed.has_pages()) {
            true => rows.in_runs(most, RUNS).collect(),
            false => rows.evenly_spaced(most).collect(),
        }
    }

    /// The rows to look at before training.
    pub fn to_survey(&self, rows: &Rows, reading: &Reading) -> Vec<usize> {
        let is_small = self.bytes / self.len() as u64 * rows.len() as u64 <= MOST_BYTES_SURVEYED;
        let is_all = is_small || reading.options.verify_images;
        self.some_of(rows, if is_all { usize::MAX } else { IMAGES_SURVEYED })
    }

    /// Decodes images ahead of the run, so that a bad one is refused before any training.
    pub fn survey(&self, rows: &Rows, reading: &Reading) -> Result<Vec<Seen>> {
        let chosen = self.to_survey(rows, reading);
        if chosen.len() < rows.len() {
            let (count, all) = (chosen.len(), rows.len());
            reading.note(format!(
                "checked {count} of {all} images; `verify_images = true` checks them all before \
                 training"
            ));
        }
        let look = |index: usize| {
            (reading.progress)();
            let image = self.decode(chosen[index])?;
            Ok((Seen::of(chosen[index], &image), image.color().has_alpha()))
        };
        let looks = reading.without_bad_samples(threads::map(chosen.len(), look))?;
        if looks.iter().any(|(_, has_alpha)| *has_alpha) {
            reading.note("the images' transparency is not used");
        }
        Ok(looks.into_iter().map(|(seen, _)| seen).collect())
    }
}

type Decoder<T> = fn(&[u8]) -> Result<T, Box<dyn std::error::Error>>;

pub(super) fn check_size(width: u32, height: u32, bytes: u64) -> Result<(), String> {
    let most = limits::IMAGE_BYTES >> 20;
    match width.max(height) > MAX_IMAGE_SIDE || bytes > limits::IMAGE_BYTES {
        true => Err(format!(
            "it claims {width}×{height} pixels; the limits are {MAX_IMAGE_SIDE} a side and {most} MiB"
        )),
        false if width.min(height) == 0 => Err("it has no pixels".into()),
        false => Ok(()),
    }
}

/// The format is told from the content, and a photo is turned the way its camera says.
fn decode(bytes: &[u8]) -> Result<DynamicImage, Box<dyn std::error::Error>> {
    let format = match image::guess_format(bytes) {
        Ok(ImageFormat::Jpeg) if !jpeg_is_whole(bytes) => return Err("it is truncated".into()),
        Ok(format) if format.reading_enabled() => format,
        _ => return Err("it is none of PNG, JPEG, BMP, GIF, TIFF, WebP and PNM".into()),
    };
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(Limits::default());
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height, decoder.total_bytes())?;
    if matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F) {
        return Err("its pixels are floats, whose range is unknown; store them as NPY".into());
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether an end marker follows the first scan. The decoder fills a cut-off picture with grey.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    // Segments are stepped over, since a thumbnail inside one has an end marker of its own.
    let mut at = 2;
    while let Some(&[first, marker, high, low]) =
        bytes.get(at..).and_then(|rest| rest.first_chunk())
    {
        match (first, marker) {
            (0xff, START_OF_SCAN) => {
                return memchr::memmem::rfind(&bytes[at..], &[0xff, 0xd9]).is_some();
            }
            (0xff, 0xc0..=0xfe) => at += 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => at += 1,
        }
    }
    false
}
