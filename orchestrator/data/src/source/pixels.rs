//! From a decoded image to the values that a view of it shows, one channel after another.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3, U16, U16x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, imageops};

use crate::framing::View;

/// Turns a value from 0 to 1 of that channel into what the model gets.
pub(super) type Scale<'a> = &'a dyn Fn(usize, f32) -> f32;

/// Resizing is bilinear, with antialiasing. `image` is grey or RGB, of 8 or 16 bits.
pub(super) fn append(image: &DynamicImage, view: View, scale: Scale, out: &mut Vec<f32>) {
    let [rows, columns] = view.axes;
    if view.axes.iter().all(|axis| axis.part == axis.scaled) {
        let first = (rows.start + rows.visible().start) * columns.whole
            + (columns.start + columns.visible().start);
        return lay_out(image, image.as_bytes(), (first, columns.whole), view, scale, out);
    }
    let resized = match image {
        DynamicImage::ImageLuma8(_) => resized::<U8>(image, view),
        DynamicImage::ImageLuma16(_) => resized::<U16>(image, view),
        DynamicImage::ImageRgb16(_) => resized::<U16x3>(image, view),
        _ => resized::<U8x3>(image, view),
    };
    lay_out(image, bytemuck::cast_slice(&resized), (0, columns.visible().len()), view, scale, out);
}

/// As [`append`], with the slower resizer that stored runs began with, which rounds otherwise.
pub(super) fn append_as_at_first(
    image: &DynamicImage,
    view: View,
    scale: Scale,
    out: &mut Vec<f32>,
) {
    let [rows, columns] = view.axes;
    let is_whole = view.axes.iter().all(|axis| axis.part == axis.whole);
    if !is_whole || (rows.scaled, columns.scaled) == (rows.whole, columns.whole) {
        return append(image, view, scale, out);
    }
    let filter = imageops::FilterType::Triangle;
    let image = image.resize_exact(columns.scaled as u32, rows.scaled as u32, filter);
    let axes = view.axes.map(|it| crate::framing::Axis { whole: it.scaled, part: it.scaled, ..it });
    append(&image, View { axes, ..view }, scale, out);
}

/// Only what the window shows of the scaled part. It comes as `u16` for the sake of alignment.
fn resized<P: PixelTrait>(image: &DynamicImage, View { axes, .. }: View) -> Vec<u16> {
    let [height, width] = axes.map(|axis| axis.visible().len());
    let mut pixels = vec![0_u16; (height * width * size_of::<P>()).div_ceil(2)];
    if pixels.is_empty() {
        return pixels;
    }
    let [(top, tall), (left, wide)] = axes.map(|axis| {
        let unscaled = |place: usize| (place * axis.part) as f64 / axis.scaled as f64;
        let (start, end) = (unscaled(axis.visible().start), unscaled(axis.visible().end));
        // Rounding must not take the sum past the edge.
        (start, if start + (end - start) > end { (end - start).next_down() } else { end - start })
    });
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    let [[y, rows], [x, columns]] = axes.map(|axis| [axis.start as u32, axis.part as u32]);
    let mut resize = || -> Result<(), Box<dyn std::error::Error>> {
        let whole =
            TypedImageRef::<P>::from_buffer(image.width(), image.height(), image.as_bytes())?;
        let part = TypedCroppedImage::from_ref(&whole, x, y, columns, rows)?;
        let bytes = bytemuck::cast_slice_mut(&mut pixels);
        let mut out = TypedImage::<P>::from_buffer(width as u32, height as u32, bytes)?;
        Ok(Resizer::new().resize_typed(&part, &mut out, &options.crop(left, top, wide, tall))?)
    };
    resize().expect("a view lies within its image");
    pixels
}

/// `bytes` are pixels of the same kind as those of `like`. The window's first visible one is
/// number `first`, and each row starts `stride` pixels after the last.
fn lay_out(
    like: &DynamicImage,
    bytes: &[u8],
    (first, stride): (usize, usize),
    view: View,
    scale: Scale,
    out: &mut Vec<f32>,
) {
    let (colour, [rows, columns]) = (like.color(), view.axes);
    let (size, is_deep) =
        (usize::from(colour.bytes_per_pixel()), colour.bytes_per_pixel() > colour.channel_count());
    let [top, left] = view.axes.map(|axis| axis.corner.min(0).unsigned_abs());
    let width = columns.visible().len();
    for channel in 0..usize::from(colour.channel_count()) {
        let table: [f32; 256] = std::array::from_fn(|value| scale(channel, value as f32 / 255.0));
        let start = out.len();
        out.resize(start + rows.window * columns.window, table[0]);
        let lines = out[start..].chunks_exact_mut(columns.window).skip(top);
        for (y, line) in lines.take(if width == 0 { 0 } else { rows.visible().len() }).enumerate() {
            let pixels = &bytes[(first + y * stride) * size..][..width * size];
            let values = line[left..].iter_mut();
            match (is_deep, size) {
                (false, 3) => values
                    .zip(pixels.as_chunks::<3>().0)
                    .for_each(|(value, pixel)| *value = table[usize::from(pixel[channel])]),
                (false, _) => {
                    values.zip(pixels).for_each(|(it, grey)| *it = table[usize::from(*grey)])
                }
                (true, _) => values.zip(pixels.chunks_exact(size)).for_each(|(value, pixel)| {
                    let deep = u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]);
                    *value = scale(channel, f32::from(deep) / 65_535.0);
                }),
            }
            if view.flipped {
                line.reverse();
            }
        }
    }
}
