//! Image files, decoded on demand.

use std::fs::{self, File};
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};

use image::imageops::FilterType;
use image::{
    ColorType, DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, Limits, Luma,
    Pixel, Primitive,
};
use orchestrator_config::options::data::MAX_IMAGE_SIDE;

use super::{Decoding, Rows, Texts};
use crate::error::{DataError, Result};
use crate::formats::Reading;
use crate::limits;
use crate::threads::on_threads;

/// Up to this size, all of a split's files are decoded before training.
const MOST_BYTES_SURVEYED: u64 = 64 << 20;
/// Past it, this many are.
const IMAGES_SURVEYED: usize = 256;

/// Some can't be decoded, but passing over them would lose samples.
const EXTENSIONS: &[&str] = &[
    "avif", "bmp", "gif", "heic", "jfif", "jpe", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff",
    "webp",
];

pub(crate) fn has_image_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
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
    row: usize,
    /// `[height, width]`
    pub size: [u32; 2],
    pub has_colour: bool,
}

impl Seen {
    fn of(row: usize, image: &DynamicImage) -> Self {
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
        let chosen: Vec<_> = rows.spread(most).collect();
        if chosen.len() < rows.len() {
            let (count, all) = (chosen.len(), rows.len());
            reading.note(format!(
                "checked {count} of {all} images; `verify_images = true` checks them all before \
                 training"
            ));
        }
        let look = |&row: &usize| {
            (reading.progress)();
            let image = decode(&self.path(row))?;
            Ok((Seen::of(row, &image), image.color().has_alpha()))
        };
        let pieces = on_threads(chosen.len(), |piece| {
            chosen[piece].iter().map(look).collect::<Result<Vec<_>>>()
        })?;
        let (seen, has_alpha): (Vec<_>, Vec<_>) = pieces.into_iter().flatten().unzip();
        if has_alpha.contains(&true) {
            reading.note("the images' transparency is not used");
        }
        Ok(seen)
    }

    pub fn check(&self, image: &Seen, decoding: &Decoding) -> Result<()> {
        let fault =
            |key, message| Err(DataError::in_file(&self.path(image.row), message).with_key(key));
        let size = image.size.map(|side| side as usize);
        if decoding.resize.is_none() && size != decoding.shape[1..] {
            let first = &decoding.shape[1..];
            return fault(
                "resize",
                format!(
                    "its height and width are {size:?}, but the first training image has \
                     {first:?}; set `resize`"
                ),
            );
        }
        if image.has_colour && decoding.assumes_grey {
            return fault(
                "channels",
                "is in colour, but the training images looked grey; set `channels` to 1 or 3"
                    .into(),
            );
        }
        Ok(())
    }

    pub fn read(&self, row: usize, decoding: &Decoding, out: &mut Vec<f32>) -> Result<()> {
        let image = decode(&self.path(row))?;
        self.check(&Seen::of(row, &image), decoding)?;
        let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
        let mut image: DynamicImage = match (decoding.shape[0], is_deep) {
            (1, false) if image.color().has_color() => {
                to_grey(&image.into_rgb8(), |v| v as u8).into()
            }
            (1, true) if image.color().has_color() && decoding.has_one_grey => {
                to_grey(&image.into_rgb16(), |value| value as u16).into()
            }
            (1, false) => image.into_luma8().into(),
            (1, true) => image.into_luma16().into(),
            (_, false) => image.into_rgb8().into(),
            (_, true) => image.into_rgb16().into(),
        };
        if let Some(size) = decoding.resize {
            image = resized(image, size);
        }
        out.clear();
        append_planes(&image, out);
        Ok(())
    }
}

/// With the ITU-R 601 weights that Pillow uses; the image crate's own are Rec. 709.
fn to_grey<T: Primitive + Into<u32>, P: Pixel<Subpixel = T>>(
    image: &ImageBuffer<P, Vec<T>>,
    narrow: impl Fn(u32) -> T,
) -> ImageBuffer<Luma<T>, Vec<T>> {
    ImageBuffer::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue]: [u32; 3] = image.get_pixel(x, y).to_rgb().0.map(Into::into);
        Luma([narrow((red * 299 + green * 587 + blue * 114 + 500) / 1000)])
    })
}

/// Bilinear, with antialiasing.
pub(super) fn resized(image: DynamicImage, [height, width]: [u32; 2]) -> DynamicImage {
    if (image.height(), image.width()) == (height, width) {
        return image;
    }
    image.resize_exact(width, height, FilterType::Triangle)
}

/// Appends one channel after another, scaled to [0, 1].
pub(super) fn append_planes(image: &DynamicImage, out: &mut Vec<f32>) {
    let channels = usize::from(image.color().channel_count());
    for channel in 0..channels {
        match image.as_flat_samples_u16() {
            Some(deep) => out.extend(
                deep.samples[channel..].iter().step_by(channels).map(|&v| f32::from(v) / 65_535.0),
            ),
            None => out.extend(
                image.as_bytes()[channel..].iter().step_by(channels).map(|&v| f32::from(v) / 255.0),
            ),
        }
    }
}

/// The format is told from the content, and a photo is turned the way its camera says.
fn decode(path: &Path) -> Result<DynamicImage> {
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
