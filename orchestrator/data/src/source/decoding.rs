//! Bringing every sample's input to one shape.

use image::{DynamicImage, GrayImage};
use serde::{Deserialize, Serialize};

use super::{Inputs, Numbers, Rows, Source, images};
use crate::error::{DataError, Result};
use crate::formats::Reading;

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
        survey.iter().try_for_each(|image| files.check(image, &decoding))?;
        Ok(decoding)
    }

    /// Refuses inputs that can't be brought to this shape.
    pub fn check(&self, source: &Source, rows: &Rows, reading: &Reading) -> Result<()> {
        let found = match &source.inputs {
            Inputs::Images(files) if matches!(self.shape[..], [1 | 3, _, _]) => {
                return files
                    .survey(rows, reading)?
                    .iter()
                    .try_for_each(|image| files.check(image, self));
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
            Self::Numbers(numbers) if numbers.is_table() => &numbers.names,
            _ => &[],
        }
    }

    /// Replaces `out` with a sample's values.
    pub fn read(&self, row: usize, decoding: &Decoding, out: &mut Vec<f32>) -> Result<()> {
        let numbers = match self {
            Self::Images(files) => return files.read(row, decoding, out),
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
                images::append_planes(&images::resized(plane, size), out);
            }
        } else {
            numbers.read(row, out);
        }
        Ok(())
    }
}
