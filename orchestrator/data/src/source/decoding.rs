//! Bringing every sample's input to one shape.

use image::imageops::FilterType;
use image::{DynamicImage, GrayImage, ImageBuffer, Luma, Pixel, Primitive};
use serde::{Deserialize, Serialize};

use super::images::{Seen, decode};
use super::{ImageFiles, Inputs, Numbers, Rows, Source};
use crate::error::{DataError, Result};
use crate::reading::Reading;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Decoding {
    /// Of a decoded sample, without one-hot values.
    pub shape: Vec<usize>,
    pub resize: Option<[u32; 2]>,
    /// Whether one channel was chosen because training looked grey. Colour is then refused.
    pub assumes_grey: bool,
    /// Whether 16-bit colour turns grey as 8-bit colour does. In the first release it didn't.
    pub has_one_grey: bool,
}

impl Decoding {
    pub fn learn(source: &Source, rows: &Rows, reading: &Reading) -> Result<Self> {
        let (resize, channels) = (reading.options.resize, reading.options.channels);
        let files = match &source.inputs {
            Inputs::Images(files) => files,
            Inputs::Numbers(_) if channels.is_some() => {
                return Err(DataError::at_key("channels", "`channels` is for image files"));
            }
            Inputs::Numbers(numbers) => {
                return Ok(Self {
                    shape: resized_shape(numbers, resize)?,
                    resize,
                    ..Self::default()
                });
            }
        };
        let survey = files.survey(rows, reading)?;
        let is_grey = survey.iter().all(|image| !image.has_colour);
        let size = resize.or(survey.first().map(|image| image.size)).unwrap_or_default();
        let shape = [channels.unwrap_or(if is_grey { 1 } else { 3 }).into(), size[0], size[1]];
        let shape = shape.map(|size| size as usize).to_vec();
        let (assumes_grey, has_one_grey) = (channels.is_none() && is_grey, reading.revision > 0);
        let decoding = Self { shape, resize, assumes_grey, has_one_grey };
        survey.iter().try_for_each(|image| decoding.check_image(files, image))?;
        Ok(decoding)
    }

    /// Refuses inputs that can't be brought to this shape.
    pub fn check(&self, source: &Source, rows: &Rows, reading: &Reading) -> Result<()> {
        let found = match &source.inputs {
            Inputs::Images(files) if matches!(self.shape[..], [1 | 3, _, _]) => {
                return files
                    .survey(rows, reading)?
                    .iter()
                    .try_for_each(|image| self.check_image(files, image));
            }
            Inputs::Images(_) => "is an image".into(),
            Inputs::Numbers(numbers) => match resized_shape(numbers, self.resize) {
                Ok(shape) if shape == self.shape => return Ok(()),
                _ => format!("has the shape {:?}", numbers.shape),
            },
        };
        let message = format!("a sample {found}, but the model is trained on {:?}", self.shape);
        Err(DataError::in_file(&source.origin.path, message))
    }

    fn check_image(&self, files: &ImageFiles, image: &Seen) -> Result<()> {
        let fault =
            |key, message| Err(DataError::in_file(&files.path(image.row), message).with_key(key));
        let size = image.size.map(|side| side as usize);
        if self.resize.is_none() && size != self.shape[1..] {
            let first = &self.shape[1..];
            return fault(
                "resize",
                format!(
                    "its height and width are {size:?}, but the first training image has \
                     {first:?}; set `resize`"
                ),
            );
        }
        if image.has_colour && self.assumes_grey {
            return fault(
                "channels",
                "is in colour, but the training images looked grey; set `channels` to 1 or 3"
                    .into(),
            );
        }
        Ok(())
    }

    fn read_image(&self, files: &ImageFiles, row: usize, out: &mut Vec<f32>) -> Result<()> {
        let image = decode(&files.path(row))?;
        self.check_image(files, &Seen::of(row, &image))?;
        let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
        let mut image: DynamicImage = match (self.shape[0], is_deep) {
            (1, false) if image.color().has_color() => {
                to_grey(&image.into_rgb8(), |v| v as u8).into()
            }
            (1, true) if image.color().has_color() && self.has_one_grey => {
                to_grey(&image.into_rgb16(), |value| value as u16).into()
            }
            (1, false) => image.into_luma8().into(),
            (1, true) => image.into_luma16().into(),
            (_, false) => image.into_rgb8().into(),
            (_, true) => image.into_rgb16().into(),
        };
        if let Some(size) = self.resize {
            image = resized(image, size);
        }
        out.clear();
        append_planes(&image, out);
        Ok(())
    }
}

fn resized_shape(numbers: &Numbers, resize: Option<[u32; 2]>) -> Result<Vec<usize>> {
    match (resize, &numbers.shape[..]) {
        (None, shape) => Ok(shape.to_vec()),
        (Some([height, width]), &[channels, _, _]) if numbers.is_pixels => {
            Ok(vec![channels, height as usize, width as usize])
        }
        _ => Err(DataError::at_key(
            "resize",
            "`resize` is for image files and arrays of 8-bit images",
        )),
    }
}

impl Inputs {
    /// A table's number columns.
    pub fn columns(&self) -> &[String] {
        match self {
            Self::Numbers(numbers) if numbers.is_table => &numbers.names,
            _ => &[],
        }
    }

    /// Replaces `out` with a sample's values.
    pub fn read(&self, row: usize, decoding: &Decoding, out: &mut Vec<f32>) -> Result<()> {
        let numbers = match self {
            Self::Images(files) => return decoding.read_image(files, row, out),
            Self::Numbers(numbers) => numbers,
        };
        if let (Some(size), &[channels, height, width]) = (decoding.resize, &numbers.shape[..]) {
            out.clear();
            for start in (0..channels).map(|channel| channel * height * width) {
                let pixel = |x, y| {
                    [numbers.bits(row, start + y as usize * width + x as usize) as u8].into()
                };
                let plane =
                    DynamicImage::from(GrayImage::from_fn(width as u32, height as u32, pixel));
                append_planes(&resized(plane, size), out);
            }
        } else {
            numbers.read(row, out);
        }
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
fn resized(image: DynamicImage, [height, width]: [u32; 2]) -> DynamicImage {
    if (image.height(), image.width()) == (height, width) {
        return image;
    }
    image.resize_exact(width, height, FilterType::Triangle)
}

/// Appends one channel after another, scaled to [0, 1].
fn append_planes(image: &DynamicImage, out: &mut Vec<f32>) {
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
