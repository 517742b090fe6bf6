//! Gathering samples into the fields of a batch.

use bytemuck::{Pod, cast_slice};
use orchestrator_config::options::data::InputType;
use orchestrator_store::array::{Array, Column};
use orchestrator_vocabulary::{DType, INPUT, TARGET, Task};

use super::{Fetched, Split};
use crate::error::{DataError, Result, quoted_list};
use crate::framing::{Augment, Framing, View};
use crate::missing;
use crate::source::masks::Mask;
use crate::source::{Images, Inputs, Numbers, Targets, Treatment};
use crate::vocabulary::{CLASS_ADVICE, NO_NUMBER};

const _: () = assert!(cfg!(target_endian = "little"), "batches are little-endian");

pub(super) fn fetch(
    split: &Split,
    indices: &[u64],
    augment: Option<Augment>,
    room: Option<&mut [u8]>,
) -> Result<Fetched> {
    if let Some(index) = indices.iter().find(|&&index| index >= split.len()) {
        return Err(DataError::new(format!("there is no sample {index} among {}", split.len())));
    }
    let rows = indices.iter().map(|&index| split.row(index)).collect();
    let mut batch =
        Batch { split, augment, rows, views: Vec::new(), masks: Vec::new(), skipped: Vec::new() };
    let input = match room {
        Some(room) => {
            let put = |place, input: &[u8]| {
                room[place * input.len()..][..input.len()].copy_from_slice(input)
            };
            batch.read_each(put).map(|()| None)?
        }
        None => split.fitted.has_input().then(|| batch.inputs()).transpose()?,
    };
    let named = [(INPUT, input), (TARGET, batch.targets()?)];
    let mut fields =
        Vec::from_iter(named.into_iter().filter_map(|(name, it)| Some((name.into(), it?))));
    for (name, texts) in &split.source.texts {
        let texts = batch.rows.iter().map(|row| texts.get(*row).to_owned());
        fields.push((name.clone(), Column::Text(texts.collect())));
    }
    Ok(Fetched { fields, skipped: batch.skipped })
}

struct Batch<'a> {
    split: &'a Split,
    augment: Option<Augment>,
    /// Once the inputs are read, only those that weren't skipped.
    rows: Vec<usize>,
    /// How each one's input was cut, if they were.
    views: Vec<View>,
    /// Those that are images, which are read with the inputs since either can make a sample bad.
    masks: Vec<u8>,
    skipped: Vec<(usize, String)>,
}

impl Batch<'_> {
    fn inputs(&mut self) -> Result<Column> {
        let Split { source, fitted, framing, categories, .. } = self.split;
        let is_changed = *framing != Framing::default() || fitted.scale().is_some();
        if let Inputs::Numbers(numbers) = &source.inputs {
            if fitted.dtype == InputType::I64 {
                let read = |row, values: &mut _| self.split.whole_numbers(numbers, row, values);
                self.views
                    .extend(self.rows.iter().filter_map(|row| self.split.view(*row, self.augment)));
                return self.gather(DType::I64, &fitted.shape, read);
            }
            let is_plain = !is_changed && fitted.decoding.resize.is_none() && categories.is_empty();
            if let Some(bytes) =
                is_plain.then(|| numbers.gather(self.rows.iter().copied())).flatten()
            {
                return Ok(self.column(DType::F32, &fitted.shape, bytes));
            }
        }
        let width: usize = fitted.cropped(&fitted.shape).iter().product();
        let mut bytes = Vec::with_capacity(self.rows.len() * width * size_of::<f32>());
        self.read_each(|_, input| bytes.extend_from_slice(input))?;
        Ok(self.column(DType::F32, &fitted.shape, bytes))
    }

    /// `put` gets each input that can be read, with its place among those.
    fn read_each(&mut self, mut put: impl FnMut(usize, &[u8])) -> Result<()> {
        let (mut values, mut spare) = (Vec::new(), Vec::new());
        for (place, row) in std::mem::take(&mut self.rows).into_iter().enumerate() {
            match self.read(row, &mut values, &mut spare) {
                Ok(()) => put(self.rows.len() - 1, cast_slice(&values)),
                Err(error) if error.is_bad_sample && self.split.skips => {
                    self.skipped.push((place, error.message));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Replaces `values` with one sample's input, and takes the sample into the batch.
    fn read(&mut self, row: usize, values: &mut Vec<f32>, spare: &mut Vec<f32>) -> Result<()> {
        let (split, augment) = (self.split, self.augment);
        let Split { source, fitted, framing, .. } = split;
        let (decoding, scale) = (&fitted.decoding, fitted.scale());
        let is_by_channel = decoding.shape.len() > 2 && fitted.shape == decoding.shape;
        let view = if is_by_channel && decoding.takes_pixels(&source.inputs) {
            let treatment = Treatment { framing: *framing, augment, scale };
            Some(decoding.read_pixels(&source.inputs, row, treatment, values)?)
        } else {
            decoding.read(&source.inputs, row, values)?;
            if let Inputs::Numbers(numbers) = &source.inputs {
                split.make_finite(numbers, row, values, fitted.fill(split.missing))?;
            }
            // Channels are normalised after the crop, so that its padding is black; columns before it.
            scale.filter(|_| !is_by_channel).inspect(|scale| scale.standardize(&mut values[..]));
            split.append_one_hot(row, values);
            let view = split.view(row, augment);
            if let Some(view) = view {
                view.cut(values, spare);
                std::mem::swap(values, spare);
            }
            scale.filter(|_| is_by_channel).inspect(|scale| scale.standardize(&mut values[..]));
            view
        };
        if let Some((masks, view)) = source.masks.as_ref().zip(view) {
            self.masks.extend(split.mask(masks, row, view)?);
        }
        self.rows.push(row);
        self.views.extend(view);
        Ok(())
    }

    fn targets(&mut self) -> Result<Option<Column>> {
        let Split { source, fitted, classes, .. } = self.split;
        let shape = &fitted.target_shape;
        let dtype = if fitted.task == Some(Task::Classification) { DType::I64 } else { DType::F32 };
        Ok(Some(match &source.targets {
            _ if source.masks.is_some() => {
                let masks = std::mem::take(&mut self.masks);
                self.column(dtype, shape, masks)
            }
            Targets::None => return Ok(None),
            Targets::Labels(labels) if labels.shape.is_empty() => {
                let classes = self.rows.iter().map(|row| classes[labels.code(*row)].to_le_bytes());
                self.column(dtype, shape, Vec::from_iter(classes).into_flattened())
            }
            Targets::Labels(labels) => {
                self.gather(dtype, shape, |row, values: &mut Vec<i64>| {
                    values.clear();
                    values.extend(labels.codes(row).map(|code| classes[code]));
                    Ok(())
                })?
            }
            Targets::Numbers(numbers) => {
                self.gather(dtype, shape, |row, values: &mut Vec<f32>| {
                    numbers.read(row, values);
                    self.split.make_finite(numbers, row, values, None)?;
                    fitted.target_statistics.as_ref().inspect(|scale| scale.standardize(values));
                    Ok(())
                })?
            }
        }))
    }

    /// `shape` is a sample's, before it is cropped.
    fn column(&self, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Column {
        let shape = [self.rows.len()].into_iter().chain(self.split.fitted.cropped(shape));
        Column::Array(Array { dtype, shape: shape.map(|size| size as i64).collect(), bytes })
    }

    /// One field: each sample is read, cut if it is shaped like the image, and appended.
    fn gather<T: Pod + Default>(
        &self,
        dtype: DType,
        shape: &[usize],
        read: impl Fn(usize, &mut Vec<T>) -> Result<()>,
    ) -> Result<Column> {
        let views = if self.split.fitted.is_aligned(shape) { &self.views[..] } else { &[] };
        let (mut bytes, mut values, mut cut) = (Vec::new(), Vec::new(), Vec::new());
        for (place, row) in self.rows.iter().enumerate() {
            read(*row, &mut values)?;
            let view = views.get(place).inspect(|view| view.cut(&values, &mut cut));
            bytes.extend_from_slice(cast_slice(if view.is_some() { &cut } else { &values }));
        }
        Ok(self.column(dtype, shape, bytes))
    }
}

impl Split {
    /// Of a sample that isn't resized, if it is cut at all.
    fn view(&self, row: usize, augment: Option<Augment>) -> Option<View> {
        let size =
            *self.fitted.shape.last_chunk().filter(|_| self.framing != Framing::default())?;
        Some(self.framing.view((size, size), row, augment))
    }

    /// The bytes of one sample's target.
    fn mask(&self, masks: &Images, row: usize, view: View) -> Result<Vec<u8>> {
        let (mask, size) = (Mask::read(masks, row)?, view.axes.map(|axis| axis.whole));
        if mask.size != size {
            let message = format!("is a mask of {:?}, but its image has {size:?}", mask.size);
            return Err(masks.fault(row, message).of_bad_sample());
        }
        let (values, mut cut) = (Vec::from_iter(mask.values.into_iter().map(Some)), Vec::new());
        view.cut(&values, &mut cut);
        let class = |value: u16| {
            let class = self.classes.get(usize::from(value)).filter(|class| **class != NO_NUMBER);
            class.copied().ok_or_else(|| {
                let known = quoted_list(&self.fitted.classes.names);
                masks.fault(
                    row,
                    format!("has the label {value}, and the classes are {known}; {CLASS_ADVICE}"),
                )
            })
        };
        let mut bytes = Vec::with_capacity(cut.len() * size_of::<i64>());
        for value in cut {
            match self.fitted.task {
                Some(Task::Classification) => {
                    bytes.extend(value.map_or(Ok(0), class)?.to_le_bytes())
                }
                Some(Task::Multilabel) => bytes.extend(f32::from(value > Some(0)).to_le_bytes()),
                _ => bytes.extend(f32::from(value.unwrap_or(0)).to_le_bytes()),
            }
        }
        Ok(bytes)
    }

    pub(super) fn whole_numbers(
        &self,
        numbers: &Numbers,
        row: usize,
        out: &mut Vec<i64>,
    ) -> Result<()> {
        numbers.read_whole(row, out).map_err(|index| {
            let message = r#"the value is no whole number that dtype = "i64" holds"#;
            self.source.origin.fault(row, &numbers.column(index), message)
        })
    }

    fn make_finite(
        &self,
        numbers: &Numbers,
        row: usize,
        values: &mut [f32],
        fill: Option<&[f64]>,
    ) -> Result<()> {
        // Without an early exit, this loop is vectorised.
        if !numbers.kind.is_float()
            || values.iter().fold(true, |all, value| all & value.is_finite())
        {
            return Ok(());
        }
        let width = values.len();
        for (index, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_finite())
        {
            match fill.filter(|fill| value.is_nan() && !fill.is_empty()) {
                Some(fill) => *value = fill[index / (width / fill.len())] as f32,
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
