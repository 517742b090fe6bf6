//! Masks that are PNG images, in which each pixel's value or palette index is a label.

use std::error::Error;
use std::io::Cursor;
use std::sync::Mutex;

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use png::{ColorType, Decoder};

use super::{Images, Labels, Rows, images};
use crate::error::Result;
use crate::reading::Reading;
use crate::threads;

pub(crate) struct Mask {
    /// `[height, width]`
    pub size: [usize; 2],
    pub values: Vec<u16>,
}

impl Mask {
    pub fn read(masks: &Images, row: usize) -> Result<Self> {
        masks.decode_with(row, "a mask", decode)
    }
}

/// The values that occur. Unless the classes are known, all masks are read for them.
pub(crate) fn labels(masks: &Images, column: &str, reading: &Reading) -> Result<Labels> {
    let rows = Rows::First(masks.len());
    let chosen = match reading.trained.is_none() && reading.options.classes.is_none() {
        true => rows.iter().collect(),
        false => masks.to_survey(&rows, reading),
    };
    let first_rows = Mutex::new(vec![None; 256]);
    let look = |index: usize| {
        (reading.progress)();
        let (row, mut values) = (chosen[index], Mask::read(masks, chosen[index])?.values);
        values.dedup();
        let mut first_rows = first_rows.lock().expect("nothing panics under this lock");
        for value in values.into_iter().map(usize::from) {
            let length = first_rows.len().max(value + 1);
            first_rows.resize(length, None);
            first_rows[value] = Some(first_rows[value].map_or(row, |first: usize| first.min(row)));
        }
        Ok(())
    };
    reading.without_bad_samples(threads::map(chosen.len(), look))?;
    Ok(Labels::of_masks(column, first_rows.into_inner().unwrap_or_default()))
}

/// The image crate would turn a palette's indices into their colours.
fn decode(bytes: &[u8]) -> Result<Mask, Box<dyn Error>> {
    if !bytes.starts_with(b"\x89PNG") {
        return Err("it is no PNG image".into());
    }
    let mut reader = Decoder::new(Cursor::new(bytes)).read_info()?;
    let ((width, height), length) = (reader.info().size(), reader.output_buffer_size());
    images::check_size(width, height, length.map_or(u64::MAX, |length| length as u64))?;
    let mut buffer = vec![0; length.unwrap_or_default()];
    let frame = reader.next_frame(&mut buffer)?;
    let (bits, channels) = (frame.bit_depth as usize, frame.color_type.samples());
    let is_rgb = matches!(frame.color_type, ColorType::Rgb | ColorType::Rgba);
    let size = [height as usize, width as usize];
    let mut values = Vec::with_capacity(size[0] * size[1]);
    for line in buffer.chunks(frame.line_size) {
        let sample = |index: usize| match bits {
            8 => line[index].into(),
            16 => u16::from_be_bytes([line[2 * index], line[2 * index + 1]]),
            _ => u16::from(line[index * bits / 8] << (index * bits % 8) >> (8 - bits)),
        };
        let starts = (0..size[1]).map(|x| x * channels);
        let is_grey = |at| sample(at) == sample(at + 1) && sample(at) == sample(at + 2);
        if is_rgb && !starts.clone().all(is_grey) {
            return Err(
                "it has colours, and no labels; save it as a grey or a palette image".into()
            );
        }
        values.extend(starts.map(sample));
    }
    // It is turned as a photo is, so that a pair which was saved alike stays aligned.
    let exif = reader.info().exif_metadata.as_deref();
    let pixels = ImageBuffer::from_raw(width, height, values).ok_or("it is truncated")?;
    let mut mask = DynamicImage::ImageLuma16(pixels);
    exif.and_then(Orientation::from_exif_chunk)
        .into_iter()
        .for_each(|it| mask.apply_orientation(it));
    let size = [mask.height(), mask.width()].map(|side| side as usize);
    Ok(Mask { size, values: mask.into_luma16().into_raw() })
}
