//! An array of any numeric type, read a sample at a time as `f32`.

use bytes::Bytes;
use half::{bf16, f16};
use itertools::iproduct;

use crate::limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    #[default]
    F32,
    F64,
}

impl Kind {
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        self.integer(0).is_none()
    }

    /// The value of an element's bits, unless it is a float.
    pub fn integer(self, bits: u64) -> Option<i128> {
        let unused = 64 - 8 * self.size();
        match self {
            Self::Bool | Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(bits.into()),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Some((((bits << unused) as i64) >> unused).into())
            }
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => None,
        }
    }

    pub fn float(self, bits: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(bits as u16).to_f64(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f64(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::U64 => bits as f64,
            _ => self.integer(bits).unwrap_or_default() as i64 as f64,
        }
    }
}

/// What a file's header says of an array.
pub(crate) struct Stored {
    pub kind: Kind,
    pub big_endian: bool,
    pub column_major: bool,
    /// Its first size counts the samples.
    pub shape: Vec<u64>,
}

/// In a table of whole numbers, a missing value.
pub(crate) const NO_WHOLE_NUMBER: i64 = i64::MIN;

#[derive(Clone, Default)]
pub(crate) struct Numbers {
    bytes: Bytes,
    pub kind: Kind,
    big_endian: bool,
    /// Of the file. Under a `limit`, only the samples within it may be there to read.
    pub len: usize,
    /// Of one sample.
    pub shape: Vec<usize>,
    width: usize,
    /// In elements, from one sample to the next.
    stride: usize,
    /// Where each value is from its sample's start, unless they simply follow one another.
    offsets: Option<Vec<usize>>,
    /// Whether these are 8-bit images, which are scaled to [0, 1].
    pub is_pixels: bool,
    pub is_table: bool,
    /// The array's name, or each column's.
    pub names: Vec<String>,
    /// The parts that follow `bytes`, each after its first row.
    later: Vec<(usize, Numbers)>,
}

impl Numbers {
    /// A view of `bytes`, which must be exactly as long as the header says.
    pub fn view(bytes: Bytes, stored: &Stored, name: &str) -> Result<Self, String> {
        let Stored { kind, big_endian, column_major, shape: ref whole } = *stored;
        let Some((&len, shape)) = whole.split_first() else {
            return Err("holds a single value, not an array of samples".into());
        };
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        let Some(width) = limits::values_in(&shape).filter(|_| len <= limits::SAMPLES) else {
            let (samples, values) = (limits::SAMPLES, limits::VALUES_PER_SAMPLE);
            return Err(format!(
                "the header claims a shape of {whole:?}; the limits are {samples} samples of \
                 {values} values"
            ));
        };
        let len = len as usize;
        let (needs, has) = (len * width * kind.size(), bytes.len());
        if needs != has {
            let verdict = if has < needs { "is truncated" } else { "has bytes to spare" };
            return Err(format!(
                "the array {verdict}: its shape {whole:?} takes {needs} bytes, and there are {has}"
            ));
        }
        if needs == 0 {
            return Err(format!("the array is empty: its shape is {whole:?}"));
        }
        let offsets = (column_major && width > 1).then(|| {
            let (mut offsets, mut stride) = (vec![0], len);
            for &size in &shape {
                offsets = iproduct!(offsets, 0..size).map(|(at, i)| at + i * stride).collect();
                stride *= size;
            }
            offsets
        });
        let stride = if column_major { 1 } else { width };
        let (names, plain) = (vec![name.to_owned()], Self::default());
        Ok(Self { bytes, kind, big_endian, len, shape, width, stride, offsets, names, ..plain })
    }

    /// `kind` is `F32` or `I64`.
    pub fn table(bytes: Bytes, kind: Kind, len: usize, names: Vec<String>) -> Self {
        let (width, shape, plain) = (names.len(), vec![names.len()], Self::default());
        Self { bytes, kind, len, shape, width, stride: width, is_table: true, names, ..plain }
    }

    /// Adds the samples of a part of the same kind and shape.
    pub fn append(&mut self, part: Self) {
        self.len += part.len;
        self.later.push((self.len - part.len, part));
    }

    /// The part that has that row, and the row in it.
    fn locate(&self, row: usize) -> (&Self, usize) {
        let later = &self.later[..self.later.partition_point(|(start, _)| *start <= row)];
        later.last().map_or((self, row), |(start, part)| (part, row - start))
    }

    /// Makes samples of `[height, width, channels]` read as `[channels, height, width]`.
    pub fn move_channels_first(&mut self) {
        let channels = self.shape[self.shape.len() - 1];
        let moved = (0..channels).flat_map(|channel| (channel..self.width).step_by(channels));
        self.offsets = Some(moved.map(|index| self.offset(index)).collect());
        self.shape.rotate_right(1);
        self.later.iter_mut().for_each(|(_, part)| part.move_channels_first());
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// A table's values, row after row.
    pub fn as_table(&self) -> Option<&[f32]> {
        let has_floats = self.is_table && self.kind == Kind::F32 && self.width > 0;
        has_floats.then(|| bytemuck::cast_slice(&self.bytes))
    }

    /// Whether a value could be missing.
    pub fn may_lack(&self) -> bool {
        self.is_table || self.kind.is_float()
    }

    /// The name of a sample's value, for messages.
    pub fn column(&self, index: usize) -> String {
        if self.names.len() == self.width {
            self.names[index].clone()
        } else {
            format!("{}[{index}]", self.names[0])
        }
    }

    fn offset(&self, index: usize) -> usize {
        self.offsets.as_ref().map_or(index, |offsets| offsets[index])
    }

    /// One element as it is stored, whatever its kind.
    pub fn bits(&self, row: usize, index: usize) -> u64 {
        let ((part, row), size) = (self.locate(row), self.kind.size());
        let element = &part.bytes[(row * part.stride + part.offset(index)) * size..][..size];
        let push = |bits: u64, byte: &u8| (bits << 8) | u64::from(*byte);
        if part.big_endian {
            element.iter().fold(0, push)
        } else {
            element.iter().rev().fold(0, push)
        }
    }

    /// Replaces `out` with a sample's values.
    pub fn read(&self, row: usize, out: &mut Vec<f32>) {
        out.resize(self.width, 0.0);
        let (part, within) = self.locate(row);
        let bytes = &part.bytes[within * part.stride * self.kind.size()..];
        let scale = self.byte_scale();
        match (self.kind, part.big_endian, &part.offsets) {
            (Kind::F32, false, None) => {
                bytemuck::cast_slice_mut(out).copy_from_slice(&bytes[..4 * self.width])
            }
            (Kind::F32, false, _) => part.convert(bytes, out, f32::from_le_bytes),
            (Kind::F64, false, _) => {
                part.convert(bytes, out, |bytes| f64::from_le_bytes(bytes) as f32)
            }
            (Kind::I64, false, _) => part.convert(bytes, out, |it| match i64::from_le_bytes(it) {
                NO_WHOLE_NUMBER if self.is_table => f32::NAN,
                whole => whole as f32,
            }),
            (Kind::U8, ..) => part.convert(bytes, out, |[byte]| scale(byte)),
            (kind, ..) => out
                .iter_mut()
                .zip(0..)
                .for_each(|(out, i)| *out = kind.float(self.bits(row, i)) as f32),
        }
    }

    /// Replaces `out` with a sample's values. Fails with the index of one that isn't an `i64`.
    pub fn read_whole(&self, row: usize, out: &mut Vec<i64>) -> Result<(), usize> {
        out.clear();
        for index in 0..self.width {
            let bits = self.bits(row, index);
            let exact = || Some(self.kind.float(bits)).filter(|value| value.fract() == 0.0);
            let whole = self.kind.integer(bits).or_else(|| exact().map(|value| value as i128));
            let whole = whole.and_then(|whole| i64::try_from(whole).ok());
            out.push(
                whole.filter(|whole| !self.is_table || *whole != NO_WHOLE_NUMBER).ok_or(index)?,
            );
        }
        Ok(())
    }

    /// The samples one after another as little-endian `f32`, if they are stored so plainly that this
    /// is a single pass. Nothing if any value is not finite.
    pub fn gather(&self, rows: impl ExactSizeIterator<Item = usize>) -> Option<Vec<u8>> {
        let (length, values) = (self.width * self.kind.size(), rows.len() * self.width);
        let samples = rows.map(|row| self.locate(row));
        let samples = samples.map(|(part, row)| &part.bytes[row * length..][..length]);
        let is_alike = |it: &Self| it.big_endian == self.big_endian && it.offsets.is_none();
        match (self.kind, self.big_endian, &self.offsets) {
            _ if !self.later.iter().all(|(_, part)| is_alike(part)) => None,
            (Kind::U8, _, None) => {
                let (mut out, scale) = (Vec::with_capacity(values), self.byte_scale());
                for sample in samples {
                    out.extend(sample.iter().map(|&byte| scale(byte).to_le_bytes()));
                }
                Some(out.into_flattened())
            }
            (Kind::F32, false, None) => {
                let mut out = Vec::with_capacity(4 * values);
                samples.for_each(|sample| out.extend_from_slice(sample));
                all_finite(&out).then_some(out)
            }
            _ => None,
        }
    }

    /// For each byte, the two products round as one division by 255 does, and cost less.
    fn byte_scale(&self) -> impl Fn(u8) -> f32 {
        let (up, down) = if self.is_pixels { (3.0, 1.0 / 765.0) } else { (1.0, 1.0) };
        move |byte| f32::from(byte) * up * down
    }

    /// A quick look at a whole table, which spares most the search for missing values row by row.
    pub fn is_surely_finite(&self) -> bool {
        self.is_table && self.kind == Kind::F32 && all_finite(&self.bytes)
    }

    fn convert<const SIZE: usize>(
        &self,
        bytes: &[u8],
        out: &mut [f32],
        value: impl Fn([u8; SIZE]) -> f32,
    ) {
        let (elements, _) = bytes.as_chunks::<SIZE>();
        match &self.offsets {
            None => out.iter_mut().zip(elements).for_each(|(out, &element)| *out = value(element)),
            Some(offsets) => {
                out.iter_mut().zip(offsets).for_each(|(out, &at)| *out = value(elements[at]))
            }
        }
    }
}

/// Without an early exit, this loop is vectorised.
fn all_finite(floats: &[u8]) -> bool {
    let values = floats.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    values.fold(true, |all, value| all & value.is_finite())
}
