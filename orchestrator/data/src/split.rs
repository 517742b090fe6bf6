//! Some rows of a source, as the model sees them.

use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, cast_slice};
use orchestrator_core::array::{Array, Column};
use orchestrator_core::options::data::{Missing, SplitOptions};
use orchestrator_vocabulary::{DType, INPUT, SampleId, TARGET, Task};

use crate::error::{DataError, Result};
use crate::source::{Inputs, Numbers, Rows, Source, Targets};
use crate::vocabulary::NO_NUMBER;
use crate::window::{Augment, Framing};
use crate::{Fitted, fingerprint, limits, missing};

const _: () = assert!(cfg!(target_endian = "little"), "batches are little-endian");

pub struct Split {
    name: String,
    pub(crate) source: Arc<Source>,
    rows: Rows,
    pub(crate) fitted: Arc<Fitted>,
    /// By the code that the source gives each label.
    classes: Vec<i64>,
    categories: Vec<Vec<i64>>,
    framing: Option<Framing>,
    fills_missing: bool,
    fingerprint: OnceLock<u64>,
}

impl Split {
    pub(crate) fn new(
        name: &str,
        source: Arc<Source>,
        rows: Rows,
        options: SplitOptions,
        fitted: Arc<Fitted>,
    ) -> Result<Self> {
        let origin = &source.origin;
        let (classes, target_shape) = match &source.targets {
            Targets::None => (Vec::new(), &fitted.target_shape),
            Targets::Labels(labels) => {
                (fitted.classes.number(labels, &rows, origin)?, &labels.shape)
            }
            Targets::Numbers(numbers) => (Vec::new(), &numbers.shape),
        };
        if *target_shape != fitted.target_shape {
            let message = format!(
                "a target has the shape {target_shape:?}, but {:?} in training",
                fitted.target_shape
            );
            return Err(DataError::in_file(&origin.path, message));
        }
        if source.categorical.len() != fitted.categories.len() {
            return Err(DataError::in_file(
                &origin.path,
                "must be a table, since training has categorical columns",
            ));
        }
        let categories = fitted.categories.iter().zip(&source.categorical);
        let categories =
            categories.map(|(category, labels)| category.values.number(labels, &rows, origin));
        let split = Self {
            name: name.to_owned(),
            classes,
            categories: categories.collect::<Result<_>>()?,
            framing: framing(&options, &fitted)?,
            fills_missing: options.missing == Missing::Mean,
            fingerprint: OnceLock::new(),
            source,
            rows,
            fitted,
        };
        split.check_multilabel()?;
        Ok(split)
    }

    fn check_multilabel(&self) -> Result<()> {
        let (Targets::Numbers(numbers), Some(Task::Multilabel)) =
            (&self.source.targets, self.fitted.task)
        else {
            return Ok(());
        };
        let mut values = Vec::new();
        for row in self.rows.iter() {
            numbers.read(row, &mut values);
            if let Some(index) = values.iter().position(|value| !(0.0..=1.0).contains(value)) {
                let message = format!("a multilabel target is from 0 to 1, not {}", values[index]);
                return Err(self.source.origin.fault(row, &numbers.column(index), message));
            }
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `index` must be below [`len`](Self::len).
    pub fn id(&self, index: u64) -> SampleId {
        self.source.id(self.rows.get(index as usize))
    }

    /// A hash of ids, inputs and targets as they are decoded, whatever the file's path or format.
    /// Of a large array or of image files it covers the length and evenly spaced samples.
    pub fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| fingerprint::of(self))
    }

    /// Where each sample has one class.
    pub fn class_of(&self, index: u64) -> Option<i64> {
        match &self.source.targets {
            Targets::Labels(labels) if labels.shape.is_empty() && index < self.len() => {
                Some(self.classes[labels.code(self.rows.get(index as usize))])
            }
            _ => None,
        }
    }

    /// Whether batches have a `target` field.
    pub fn has_targets(&self) -> bool {
        !matches!(self.source.targets, Targets::None)
    }

    /// Whether decoding takes long enough to be worth running ahead on other threads.
    pub fn is_costly(&self) -> bool {
        const LARGE_SAMPLE: usize = 3_000;
        matches!(self.source.inputs, Inputs::Images(_))
            || self.fitted.decoding.resize.is_some()
            || self.fitted.shape.iter().product::<usize>() >= LARGE_SAMPLE
    }

    /// The fields `input` and, where there are targets, `target`.
    pub fn fetch(
        &self,
        indices: &[u64],
        augment: Option<Augment>,
    ) -> Result<Vec<(String, Column)>, DataError> {
        self.fields(indices, augment).map_err(|error| error.in_split(&self.name))
    }

    fn fields(&self, indices: &[u64], augment: Option<Augment>) -> Result<Vec<(String, Column)>> {
        if let Some(index) = indices.iter().find(|&&index| index >= self.len()) {
            return Err(DataError::new(format!("there is no sample {index} among {}", self.len())));
        }
        let batch = Batch { split: self, indices, augment };
        let Fitted { shape, target_shape, target_statistics, .. } = &*self.fitted;
        // Channels are normalised after the crop, so that its padding is black; columns before it.
        let scale = self.fitted.statistics.as_ref().filter(|_| self.fitted.normalize);
        let is_by_channel =
            self.fitted.decoding.shape.len() > 2 && *shape == self.fitted.decoding.shape;
        let (early, late) = if is_by_channel { (None, scale) } else { (scale, None) };
        let read = |row, values: &mut Vec<f32>| {
            self.source.inputs.read(row, &self.fitted.decoding, values)?;
            if let Inputs::Numbers(numbers) = &self.source.inputs {
                self.make_finite(numbers, row, values, self.fills_missing)?;
            }
            early.inspect(|scale| scale.standardize(values));
            self.append_one_hot(row, values);
            Ok(())
        };
        let input = batch.gather(DType::F32, shape, read, |values| {
            late.inspect(|scale| scale.standardize(values));
        })?;
        let target = match &self.source.targets {
            Targets::None => return Ok(vec![(INPUT.into(), input)]),
            Targets::Labels(labels) => {
                let read = |row, values: &mut Vec<i64>| {
                    values.clear();
                    values.extend(labels.codes(row).map(|code| self.classes[code]));
                    Ok(())
                };
                batch.gather(DType::I64, target_shape, read, |_| {})?
            }
            Targets::Numbers(numbers) => {
                let read = |row, values: &mut Vec<f32>| {
                    numbers.read(row, values);
                    self.make_finite(numbers, row, values, false)
                };
                batch.gather(DType::F32, target_shape, read, |values| {
                    target_statistics.as_ref().inspect(|scale| scale.standardize(values));
                })?
            }
        };
        Ok(vec![(INPUT.into(), input), (TARGET.into(), target)])
    }

    fn make_finite(
        &self,
        numbers: &Numbers,
        row: usize,
        values: &mut [f32],
        fills: bool,
    ) -> Result<()> {
        // Without an early exit, this loop is vectorised.
        if !numbers.is_float() || values.iter().fold(true, |all, value| all & value.is_finite()) {
            return Ok(());
        }
        let width = values.len();
        for (index, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_finite())
        {
            match self.fitted.statistics.as_ref().filter(|_| fills && value.is_nan()) {
                Some(statistics) => {
                    *value = statistics.mean[index / (width / statistics.mean.len())] as f32
                }
                None => return Err(missing::not_finite(&self.source, numbers, row, index, *value)),
            }
        }
        Ok(())
    }

    fn append_one_hot(&self, row: usize, values: &mut Vec<f32>) {
        let columns =
            self.fitted.categories.iter().zip(&self.source.categorical).zip(&self.categories);
        for ((category, labels), numbers) in columns {
            match numbers[labels.code(row)] {
                NO_NUMBER => values.extend(category.shares.iter().map(|&share| share as f32)),
                hot => {
                    values.extend((0..category.shares.len() as i64).map(|n| f32::from(n == hot)))
                }
            }
        }
    }
}

struct Batch<'a> {
    split: &'a Split,
    indices: &'a [u64],
    augment: Option<Augment>,
}

impl Batch<'_> {
    /// One field: each sample is read, cut if it is shaped like the image, finished and appended.
    fn gather<T: Pod + Default>(
        &self,
        dtype: DType,
        shape: &[usize],
        read: impl Fn(usize, &mut Vec<T>) -> Result<()>,
        finish: impl Fn(&mut [T]),
    ) -> Result<Column> {
        let Split { fitted, rows, framing, .. } = self.split;
        let framing = framing.filter(|_| fitted.is_aligned(shape));
        let shape = [vec![self.indices.len()], fitted.cropped(shape)].concat();
        let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * size_of::<T>());
        let (mut values, mut cut) = (Vec::new(), Vec::new());
        for &index in self.indices {
            let row = rows.get(index as usize);
            read(row, &mut values)?;
            if let Some(framing) = framing {
                framing.window(row, self.augment).cut(&values, &mut cut);
                std::mem::swap(&mut values, &mut cut);
            }
            finish(&mut values);
            bytes.extend_from_slice(cast_slice(&values));
        }
        Ok(Column::Array(Array {
            dtype,
            shape: shape.iter().map(|&size| size as i64).collect(),
            bytes,
        }))
    }
}

fn framing(options: &SplitOptions, fitted: &Fitted) -> Result<Option<Framing>> {
    let (padding, flip) = (options.crop_padding as usize, options.flip);
    let key = match (fitted.crop, padding, flip) {
        (Some(_), ..) => "crop",
        (None, 1.., _) => {
            return Err(DataError::at_key("crop_padding", "`crop_padding` needs a `crop`"));
        }
        (None, 0, true) => "flip",
        (None, 0, false) => return Ok(None),
    };
    let Some(&from) = fitted.shape.last_chunk::<2>() else {
        let message =
            format!("`{key}` needs images, but a sample is {:?}; give it a `shape`", fitted.shape);
        return Err(DataError::at_key(key, message));
    };
    if fitted.target_shape.len() > 1 && !fitted.is_aligned(&fitted.target_shape) {
        let message = format!(
            "targets of {:?} can't be cut and flipped with images of {from:?}",
            fitted.target_shape
        );
        return Err(DataError::at_key(key, message));
    }
    let to = fitted.crop.unwrap_or(from);
    // A split that sets no padding of its own still needs train's, if the crop is larger than the
    // image.
    let fits = |padding| (0..2).all(|axis| to[axis] <= from[axis] + 2 * padding);
    let padding = if fits(padding) { padding } else { fitted.crop_padding };
    if !fits(padding) || limits::values_in(&fitted.cropped(&fitted.shape)).is_none() {
        let message =
            format!("a crop of {to:?} doesn't fit images of {from:?} padded by {padding}");
        return Err(DataError::at_key("crop", message));
    }
    Ok(Some(Framing { from, to, padding, flip }))
}
