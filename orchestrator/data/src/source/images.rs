//! Image files, decoded on demand.

use std::fs::{self, File};
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};

use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use orchestrator_config::options::data::MAX_IMAGE_SIDE;

use super::{Rows, Texts};
use crate::error::{DataError, Result};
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

pub(crate) struct ImageFiles {
    pub root: PathBuf,
    pub names: Texts,
    /// Of all the files together.
    pub bytes: u64,
}

pub(crate) struct Seen {
    pub row: usize,
    /// `[height, width]`
    pub size: [u32; 2],
    pub has_colour: bool,
}

impl Seen {
    pub fn of(row: usize, image: &DynamicImage) -> Self {
        Self { row, size: [image.height(), image.width()], has_colour: image.color().has_color() }
    }
}

impl ImageFiles {
    pub fn path(&self, row: usize) -> PathBuf {
        self.root.join(self.names.get(row))
    }

    /// Decodes files ahead of the run, so that a bad one is refused before any training.
    pub fn survey(&self, rows: &Rows, reading: &Reading) -> Result<Vec<Seen>> {
        let is_small =
            self.bytes / self.names.len() as u64 * rows.len() as u64 <= MOST_BYTES_SURVEYED;
        let most =
            if is_small || reading.options.verify_images { usize::MAX } else { IMAGES_SURVEYED };
        let chosen: Vec<_> = rows.evenly_spaced(most).collect();
        if chosen.len() < rows.len() {
            let (count, all) = (chosen.len(), rows.len());
            reading.note(format!(
                "checked {count} of {all} images; `verify_images = true` checks them all before \
                 training"
            ));
        }
        let look = |index: usize| {
            (reading.progress)();
            let image = decode(&self.path(chosen[index]))?;
            Ok((Seen::of(chosen[index], &image), image.color().has_alpha()))
        };
        let looks = threads::map(chosen.len(), look).into_iter();
        let (seen, has_alpha): (Vec<_>, Vec<_>) = looks.collect::<Result<_>>()?;
        if has_alpha.contains(&true) {
            reading.note("the images' transparency is not used");
        }
        Ok(seen)
    }
}

/// The format is told from the content, and a photo is turned the way its camera says.
pub(super) fn decode(path: &Path) -> Result<DynamicImage> {
    let decode = || -> Result<_, Box<dyn std::error::Error>> {
        if fs::metadata(path)?.len() > limits::IMAGE_BYTES {
            return Err(format!("it is past the limit of {} MiB", limits::IMAGE_BYTES >> 20).into());
        }
        let bytes = fs::read(path)?;
        let format = match image::guess_format(&bytes) {
            Ok(ImageFormat::Jpeg) if !jpeg_is_whole(&bytes) => return Err("it is truncated".into()),
            Ok(format) if format.reading_enabled() => format,
            _ => return Err("it is none of PNG, JPEG, BMP, GIF, TIFF, WebP and PNM".into()),
        };
        let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
        reader.limits(Limits::default());
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        if width.max(height) > MAX_IMAGE_SIDE || decoder.total_bytes() > limits::IMAGE_BYTES {
            let most = limits::IMAGE_BYTES >> 20;
            return Err(format!(
                "it claims {width}×{height} pixels; the limits are {MAX_IMAGE_SIDE} a side and \
                 {most} MiB"
            )
            .into());
        }
        if matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F) {
            return Err("its pixels are floats, whose range is unknown; store them as NPY".into());
        }
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(image)
    };
    decode()
        .map_err(|error| DataError::in_file(path, format!("can't be read as an image: {error}")))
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
