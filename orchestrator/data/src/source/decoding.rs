//! Bringing every sample's input to one shape.

use image::{DynamicImage, GrayImage, ImageBuffer, Luma, Pixel, Primitive};
use orchestrator_config::options::data::InputType;
use orchestrator_config::options::images::Size;
use serde::{Deserialize, Serialize};

use super::images::Seen;
use super::{Images, Inputs, Numbers, Rows, Source, pixels};
use crate::error::{DataError, Result};
use crate::framing::{Augment, Framing, View};
use crate::reading::Reading;
use crate::statistics::Statistics;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Decoding {
    /// Of a decoded sample, without one-hot values. Where sizes vary, of its central square.
    pub shape: Vec<usize>,
    pub resize: Option<Size>,
    /// Whether a crop follows a `resize` of the shorter side, so that the other may be any length.
    pub sizes_vary: bool,
    /// Whether one channel was chosen because training looked grey. Colour is then refused.
    pub assumes_grey: bool,
    /// Whether 16-bit colour turns grey as 8-bit colour does. In the first release it didn't.
    pub has_one_grey: bool,
    /// The first release had another, whose pixels differ by rounding.
    pub has_fast_resizer: bool,
}

/// How one sample's pixels are to be cut and scaled.
#[derive(Clone, Copy)]
pub(crate) struct Treatment<'a> {
    pub framing: Framing,
    pub augment: Option<Augment>,
    pub scale: Option<&'a Statistics>,
}

impl Decoding {
    pub fn learn(source: &Source, rows: &Rows, reading: &Reading) -> Result<Self> {
        let options = reading.options;
        // What isn't cropped at random must still be brought to the crop's scale.
        let crop = options.crop.filter(|_| options.random_crop().is_some()).map(Size::sides);
        let resize = options.resize.or(crop.map(|[height, width]| Size::Side(height.max(width))));
        let mut decoding =
            Self { resize, has_fast_resizer: reading.revision > 2, ..Self::default() };
        let images = match &source.inputs {
            Inputs::Images(_) if reading.dtype() == InputType::I64 => {
                return Err(DataError::at_key("dtype", "image files are always read as `f32`"));
            }
            Inputs::Images(images) => images,
            Inputs::Numbers(_) if options.channels.is_some() => {
                return Err(DataError::at_key("channels", "`channels` is for image files"));
            }
            Inputs::Numbers(numbers) => {
                let key = if options.resize.is_some() { "resize" } else { "random_crop" };
                let message = format!("`{key}` is for image files and arrays of 8-bit images");
                let shape = decoding.shape_of(numbers).ok_or(DataError::at_key(key, message))?;
                return Ok(Self { shape, ..decoding });
            }
        };
        let survey = images.survey(rows, reading)?;
        let is_grey = survey.iter().all(|image| !image.has_colour);
        let has_three_means = options.given_statistics().is_some_and(|it| it.mean.len() == 3);
        let channels = options.channels.or(has_three_means.then_some(3));
        decoding.sizes_vary = matches!(resize, Some(Size::Side(_))) && options.crop.is_some();
        let first = survey.first().filter(|_| !decoding.sizes_vary);
        let [height, width] = decoding.scaled(first.map_or([1, 1], |image| image.size));
        decoding.shape =
            vec![channels.unwrap_or(if is_grey { 1 } else { 3 }).into(), height, width];
        decoding.assumes_grey = channels.is_none() && is_grey;
        decoding.has_one_grey = reading.revision > 0;
        survey.iter().try_for_each(|image| decoding.check_image(images, image))?;
        Ok(decoding)
    }

    /// Refuses inputs that can't be brought to this shape.
    pub fn check(&self, source: &Source, rows: &Rows, reading: &Reading) -> Result<()> {
        let found = match &source.inputs {
            Inputs::Images(images) if matches!(self.shape[..], [1 | 3, _, _]) => {
                let survey = images.survey(rows, reading)?;
                return survey.iter().try_for_each(|image| self.check_image(images, image));
            }
            Inputs::Images(_) => "is an image".into(),
            Inputs::Numbers(numbers) => match self.shape_of(numbers) {
                Some(shape) if shape == self.shape => return Ok(()),
                Some(shape) if self.sizes_vary && shape[0] == self.shape[0] => return Ok(()),
                _ => format!("has the shape {:?}", numbers.shape),
            },
        };
        let message = format!("a sample {found}, but the model is trained on {:?}", self.shape);
        Err(DataError::in_file(&source.origin.path, message))
    }

    /// What `resize` makes of that size. The longer side is rounded down, as in torchvision.
    fn scaled(&self, size: [usize; 2]) -> [usize; 2] {
        match self.resize {
            None => size,
            Some(Size::Exact(sides)) => sides.map(|side| side as usize),
            Some(Size::Side(shorter)) => {
                size.map(|it| it * shorter as usize / size[0].min(size[1]))
            }
        }
    }

    /// Nothing if they would have to be resized, and are no images.
    fn shape_of(&self, numbers: &Numbers) -> Option<Vec<usize>> {
        match (self.resize, &numbers.shape[..]) {
            (None, shape) => Some(shape.to_vec()),
            (Some(_), &[channels, height, width]) if numbers.is_pixels => {
                Some([&[channels][..], &self.scaled([height, width])].concat())
            }
            _ => None,
        }
    }

    fn check_image(&self, images: &Images, image: &Seen) -> Result<()> {
        let fault = |key, message: &str| Err(images.fault(image.row, message).with_key(key));
        let (size, first) = (self.scaled(image.size), &self.shape[1..]);
        if !self.sizes_vary && size != first {
            let (state, key) =
                if self.resize.is_some() { ("resized ", "crop") } else { ("", "resize") };
            let message = format!(
                "has the {state}height and width {size:?}, but the first training image has \
                 {first:?}; set `{key}`"
            );
            return fault(key, &message);
        }
        if image.has_colour && self.assumes_grey {
            let message =
                "is in colour, but the training images looked grey; set `channels` to 1 or 3";
            return fault("channels", message);
        }
        Ok(())
    }

    /// Whether these are read by [`read_pixels`](Self::read_pixels).
    pub fn takes_pixels(&self, inputs: &Inputs) -> bool {
        self.resize.is_some() || matches!(inputs, Inputs::Images(_))
    }

    /// Replaces `out` with a sample's values, in [`shape`](Self::shape).
    pub fn read(&self, inputs: &Inputs, row: usize, out: &mut Vec<f32>) -> Result<()> {
        if let (Inputs::Numbers(numbers), None) = (inputs, self.resize) {
            numbers.read(row, out);
            return Ok(());
        }
        let framing = Framing { crop: self.shape.last_chunk().copied(), ..Framing::default() };
        let treatment = Treatment { framing, augment: None, scale: None };
        self.read_pixels(inputs, row, treatment, out).map(drop)
    }

    /// Replaces `out` with what a view of the sample shows, and gives that view.
    pub fn read_pixels(
        &self,
        inputs: &Inputs,
        row: usize,
        Treatment { framing, augment, scale }: Treatment,
        out: &mut Vec<f32>,
    ) -> Result<View> {
        let layers = match inputs {
            Inputs::Images(images) => vec![self.decode(images, row)?],
            Inputs::Numbers(numbers) => planes(numbers, row),
        };
        let size = Seen::of(row, &layers[0]).size;
        let view = framing.view((size, self.scaled(size)), row, augment);
        let append =
            if self.has_fast_resizer { pixels::append } else { pixels::append_as_at_first };
        out.clear();
        for (first, image) in layers.iter().enumerate() {
            let scale =
                |channel, value| scale.map_or(value, |it| it.scaled(first + channel, value));
            append(image, view, &scale, out);
        }
        Ok(view)
    }

    fn decode(&self, images: &Images, row: usize) -> Result<DynamicImage> {
        let image = images.decode(row)?;
        self.check_image(images, &Seen::of(row, &image))?;
        let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
        Ok(match (self.shape[0], is_deep) {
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
        })
    }
}

/// Each channel of an array's sample as a grey image.
fn planes(numbers: &Numbers, row: usize) -> Vec<DynamicImage> {
    let (height, width) = (numbers.shape[1], numbers.shape[2]);
    let plane = |channel: usize| {
        let index = |x, y| (channel * height + y as usize) * width + x as usize;
        let pixel = |x, y| [numbers.bits(row, index(x, y)) as u8].into();
        GrayImage::from_fn(width as u32, height as u32, pixel).into()
    };
    (0..numbers.shape[0]).map(plane).collect()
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
