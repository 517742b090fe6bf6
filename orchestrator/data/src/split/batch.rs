//! Gathering samples into the fields of a batch.

use bytemuck::{Pod, cast_slice};
use orchestrator_store::array::{Array, Column};
use orchestrator_vocabulary::{DType, INPUT, TARGET};

use super::Split;
use crate::error::{DataError, Result};
use crate::source::{Inputs, Numbers, Targets};
use crate::vocabulary::NO_NUMBER;
use crate::window::Augment;
use crate::{Fitted, missing};

const _: () = assert!(cfg!(target_endian = "little"), "batches are little-endian");

impl Split {
    pub(super) fn fields(
        &self,
        indices: &[u64],
        augment: Option<Augment>,
    ) -> Result<Vec<(String, Column)>> {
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
                self.make_finite(numbers, row, values, self.fitted.fill(self.missing))?;
            }
            early.inspect(|scale| scale.standardize(values));
            self.append_one_hot(row, values);
            Ok(())
        };
        let input = match batch.plain_inputs() {
            Some(bytes) => batch.column(DType::F32, shape, bytes),
            None => batch.gather(DType::F32, shape, read, |values| {
                late.inspect(|scale| scale.standardize(values));
            })?,
        };
        let target = match &self.source.targets {
            Targets::None => return Ok(vec![(INPUT.into(), input)]),
            Targets::Labels(labels) if labels.shape.is_empty() => {
                let classes = batch.rows().map(|row| self.classes[labels.code(row)].to_le_bytes());
                batch.column(DType::I64, target_shape, Vec::from_iter(classes).into_flattened())
            }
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
                    self.make_finite(numbers, row, values, None)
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

struct Batch<'a> {
    split: &'a Split,
    indices: &'a [u64],
    augment: Option<Augment>,
}

impl Batch<'_> {
    fn rows(&self) -> impl ExactSizeIterator<Item = usize> {
        self.indices.iter().map(|&index| self.split.rows.get(index as usize))
    }

    /// The inputs, if nothing is to be done to them on the way.
    fn plain_inputs(&self) -> Option<Vec<u8>> {
        let Split { source, fitted, framing, categories, .. } = self.split;
        let is_changed = framing.is_some() || fitted.normalize || fitted.decoding.resize.is_some();
        match &source.inputs {
            Inputs::Numbers(numbers) if !is_changed && categories.is_empty() => {
                numbers.gather(self.rows())
            }
            _ => None,
        }
    }

    /// `shape` is a sample's, before it is cropped.
    fn column(&self, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Column {
        let shape = [self.indices.len()].into_iter().chain(self.split.fitted.cropped(shape));
        Column::Array(Array { dtype, shape: shape.map(|size| size as i64).collect(), bytes })
    }

    /// One field: each sample is read, cut if it is shaped like the image, finished and appended.
    fn gather<T: Pod + Default>(
        &self,
        dtype: DType,
        shape: &[usize],
        read: impl Fn(usize, &mut Vec<T>) -> Result<()>,
        finish: impl Fn(&mut [T]),
    ) -> Result<Column> {
        let Split { fitted, framing, .. } = self.split;
        let framing = framing.filter(|_| fitted.is_aligned(shape));
        let width: usize = fitted.cropped(shape).iter().product();
        let mut bytes = Vec::with_capacity(self.indices.len() * width * size_of::<T>());
        let (mut values, mut cut) = (Vec::new(), Vec::new());
        for row in self.rows() {
            read(row, &mut values)?;
            if let Some(framing) = framing {
                framing.cut(row, self.augment, &values, &mut cut);
                std::mem::swap(&mut values, &mut cut);
            }
            finish(&mut values);
            bytes.extend_from_slice(cast_slice(&values));
        }
        Ok(self.column(dtype, shape, bytes))
    }
}
