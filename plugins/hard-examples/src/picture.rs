//! A sample's input as a small PNG.

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use orchestrator_plugin_base::Image;

/// In pixels.
const LONGEST_SIDE: usize = 64;

/// Whether samples of this shape are images: grey, RGB or RGBA, channels first.
pub fn fits(shape: &[i64]) -> bool {
    matches!(shape, [1 | 3 | 4, height, width] if *height > 1 && *width > 1)
}

/// Values outside 0 to 1, such as normalised ones, are stretched from black to white.
pub fn draw(shape: &[i64], values: &[f64]) -> Option<Image> {
    let [channels, height, width] = <[i64; 3]>::try_from(shape).ok()?.map(|size| size as usize);
    let (low, high) =
        values.iter().fold((0.0, 1.0), |(low, high), value| (value.min(low), value.max(high)));
    let (shown, colour) = match channels {
        1 => (1, ExtendedColorType::L8),
        _ => (3, ExtendedColorType::Rgb8),
    };
    // Each pixel is the mean of a square of this side.
    let side = height.max(width).div_ceil(LONGEST_SIDE).max(1);
    let mean = |channel: usize, top: usize, left: usize| {
        let (rows, columns) = (top..height.min(top + side), left..width.min(left + side));
        let count = (rows.len() * columns.len()) as f64;
        let lines = rows.map(|row| &values[(channel * height + row) * width..][columns.clone()]);
        lines.flatten().sum::<f64>() / count
    };
    let mut pixels = Vec::new();
    for top in (0..height).step_by(side) {
        for left in (0..width).step_by(side) {
            let level =
                |channel| ((mean(channel, top, left) - low) / (high - low) * 255.0).round() as u8;
            pixels.extend((0..shown).map(level));
        }
    }
    let [height, width] = [height, width].map(|size| size.div_ceil(side) as u32);
    let mut png = Vec::new();
    PngEncoder::new(&mut png).write_image(&pixels, width, height, colour).ok()?;
    Some(Image::from_png(&png))
}
