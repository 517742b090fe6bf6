//! From a plugin's tensors and texts to what the sinks show.

use std::error::Error;

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use orchestrator_vocabulary::media::{Histogram, Image, Media};
use tch::{Kind, Tensor};

const MOST_PIXELS: i64 = 4096 * 4096;
const MOST_TEXT_BYTES: usize = 1 << 20;
/// A large tensor is copied this many values at a time.
const CHUNK: i64 = 1 << 20;
/// Pixels between the images of a grid.
const GAP: i64 = 2;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `None` if no value is finite.
pub fn histogram(values: &Tensor, bins: usize) -> Result<Option<Media>> {
    let chunks = values.f_detach()?.f_reshape([-1])?.f_split(CHUNK, 0)?;
    let read = |chunk: &Tensor| Vec::<f64>::try_from(chunk.f_to_kind(Kind::Double)?);
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for chunk in &chunks {
        for value in read(chunk)?.into_iter().filter(|value| value.is_finite()) {
            (low, high) = (low.min(value), high.max(value));
        }
    }
    if low > high {
        return Ok(None);
    }
    let mut histogram = Histogram::spanning(low, high, bins);
    for chunk in &chunks {
        histogram.add(&read(chunk)?);
    }
    Ok(Some(Media::Histogram(histogram)))
}

pub fn image(images: &Tensor) -> Result<Media> {
    let shape = images.size();
    let [count, channels, height, width] = match shape[..] {
        _ if shape.contains(&0) => {
            return Err(format!("an image of shape {shape:?} is empty").into());
        }
        [height, width] => [1, 1, height, width],
        [channels @ (1 | 3 | 4), height, width] => [1, channels, height, width],
        [count, channels @ (1 | 3 | 4), height, width] => [count, channels, height, width],
        _ => {
            let wanted = "[height, width], [channels, height, width] or a batch of the latter";
            return Err(format!(
                "its shape is {shape:?}; an image's is {wanted}, with 1, 3 or 4 channels"
            )
            .into());
        }
    };
    let columns = (count as f64).sqrt().ceil() as i64;
    let rows = (count + columns - 1) / columns;
    let (whole_height, whole_width) = (rows * (height + GAP) - GAP, columns * (width + GAP) - GAP);
    if whole_height.saturating_mul(whole_width) > MOST_PIXELS {
        let size = format!("{whole_width} × {whole_height} pixels");
        return Err(format!("it has {size}, and the most is as many as 4096 × 4096").into());
    }

    let grid = as_bytes(images.f_detach()?)?
        .f_reshape([count, channels, height, width])?
        .f_constant_pad_nd([0, GAP, 0, GAP, 0, 0, 0, rows * columns - count])?
        .f_reshape([rows, columns, channels, height + GAP, width + GAP])?
        .f_permute([0, 3, 1, 4, 2])?
        .f_reshape([whole_height + GAP, whole_width + GAP, channels])?
        .f_narrow(0, 0, whole_height)?
        .f_narrow(1, 0, whole_width)?;
    let pixels = Vec::<u8>::try_from(grid.f_reshape([-1])?)?;
    let colors = match channels {
        1 => ExtendedColorType::L8,
        3 => ExtendedColorType::Rgb8,
        _ => ExtendedColorType::Rgba8,
    };
    let mut png = Vec::new();
    PngEncoder::new(&mut png).write_image(
        &pixels,
        whole_width as u32,
        whole_height as u32,
        colors,
    )?;
    Ok(Media::Image(Image::from_png(&png)))
}

fn as_bytes(images: Tensor) -> Result<Tensor> {
    if images.f_kind()? == Kind::Uint8 {
        return Ok(images);
    }
    let shares = images.f_to_kind(Kind::Float)?.f_nan_to_num(0.0, 1.0, 0.0)?.f_clamp(0.0, 1.0)?;
    Ok(shares.f_mul_scalar(255.0)?.f_round()?.f_to_kind(Kind::Uint8)?)
}

pub fn text(text: &str) -> Media {
    let cut = (0..=MOST_TEXT_BYTES).rev().find_map(|end| text.get(..end.min(text.len())));
    let cut = cut.unwrap_or_default();
    Media::Text(if cut.len() < text.len() { format!("{cut}…") } else { cut.to_owned() })
}
