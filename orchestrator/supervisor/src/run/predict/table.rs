//! The rows as a table: its columns, and each sample's cells.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use itertools::iproduct;
use orchestrator_store::array::{Array, Column};
use orchestrator_store::rows::{Block, LENGTH_SUFFIX, PREDICTION, RowLog};
use orchestrator_vocabulary::{DType, LOSS, OUTPUT, TARGET};
use serde::Serialize;

use super::probabilities::Probabilities;

const ID: &str = "id";
pub const PROBABILITIES: &str = "probabilities";
/// A model's own output of that name gives way to `--probabilities`.
const OWN_PROBABILITIES: &str = "output_probabilities";
/// These come first, in this order.
const LEADING: [&str; 6] = [ID, OUTPUT, PREDICTION, PROBABILITIES, TARGET, LOSS];

pub struct Table<'a> {
    pub headings: Vec<Heading>,
    pub samples: usize,
    pub classes: &'a [String],
    classes_are_numbers: bool,
    probabilities: Option<&'a Probabilities>,
    log: &'a RowLog,
    is_interrupted: &'a dyn Fn() -> bool,
}

pub struct Heading {
    pub name: String,
    pub dtype: DType,
    /// Holds any one sample's values; for text, its bytes.
    pub shape: Vec<usize>,
}

/// One sample's part of a field.
pub struct Cell<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Scalar<'a> {
    Whole(i64),
    Single(f32),
    Double(f64),
    Text(Cow<'a, str>),
}

impl<'a> Table<'a> {
    /// Reads the rows once, since a file's header must allow for the largest of them.
    pub fn survey(
        log: &'a RowLog,
        classes: &'a [String],
        probabilities: Option<&'a Probabilities>,
        is_interrupted: &'a dyn Fn() -> bool,
    ) -> io::Result<Self> {
        // As a number, `01` would lose its zero.
        let is_number = |name: &String| name.parse::<i64>().is_ok_and(|n| n.to_string() == *name);
        let classes_are_numbers = classes.iter().all(is_number);
        let table = Self {
            headings: Vec::new(),
            samples: 0,
            classes,
            classes_are_numbers,
            probabilities,
            log,
            is_interrupted,
        };
        let (mut found, mut samples) = (BTreeMap::<String, Heading>::new(), 0);
        table.for_each_block(|block| {
            samples += block.ids.len();
            let names = block.fields.keys().map(String::as_str);
            let names = names.chain(probabilities.and(Some(PROBABILITIES)));
            for (name, sample) in iproduct!(names, 0..block.ids.len()) {
                let Some(Cell { dtype, shape, .. }) = table.cell(block, name, sample) else {
                    continue;
                };
                let new = || Heading { name: name.into(), dtype, shape: shape.clone() };
                let heading = found.entry(name.into()).or_insert_with(new);
                if (heading.dtype, heading.shape.len()) != (dtype, shape.len()) {
                    let message = format!("`{name}` changes its type or its number of dimensions");
                    return Err(io::Error::other(message));
                }
                for (most, size) in heading.shape.iter_mut().zip(shape) {
                    *most = size.max(*most);
                }
            }
            Ok(())
        })?;
        let mut headings: Vec<_> = LEADING.iter().filter_map(|name| found.remove(*name)).collect();
        headings.extend(found.into_values());
        Ok(Self { headings, samples, ..table })
    }

    /// In data order; a sample's cells are in the order of the headings.
    pub fn for_each_row(
        &self,
        mut write: impl FnMut(&[Option<Cell>]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.for_each_block(|block| {
            (0..block.ids.len()).try_for_each(|sample| {
                write(&Vec::from_iter(
                    self.headings.iter().map(|each| self.cell(block, &each.name, sample)),
                ))
            })
        })
    }

    /// Each block has its ids as a field.
    fn for_each_block(&self, mut visit: impl FnMut(&Block) -> io::Result<()>) -> io::Result<()> {
        for block in self.log.blocks()? {
            if (self.is_interrupted)() {
                return Err(io::Error::other("interrupted"));
            }
            let mut block = block?;
            let ids = if block.ids_are_rows {
                let rows = block.ids.iter().map(|id| id.parse::<i64>().unwrap_or_default());
                let bytes = rows.flat_map(i64::to_le_bytes).collect();
                Column::Array(Array {
                    dtype: DType::I64,
                    shape: vec![block.ids.len() as i64],
                    bytes,
                })
            } else {
                Column::Text(block.ids.clone())
            };
            if let Some(own) = self.probabilities.and_then(|_| block.fields.remove(PROBABILITIES)) {
                block.fields.insert(OWN_PROBABILITIES.into(), own);
            }
            if let Some(own) = block.fields.insert(ID.into(), ids) {
                block.fields.insert(format!("{OUTPUT}_{ID}"), own);
            }
            visit(&block)?;
        }
        Ok(())
    }

    fn cell<'b>(&self, block: &'b Block, name: &str, sample: usize) -> Option<Cell<'b>> {
        let Some(probabilities) = self.probabilities.filter(|_| name == PROBABILITIES) else {
            return cell(block, name, sample);
        };
        let source = probabilities.source.as_str();
        let output = cell(block, if source == name { OWN_PROBABILITIES } else { source }, sample)?;
        let (values, shape) = probabilities.of(&output.dtype.decode(&output.bytes)?, &output.shape);
        let bytes = values.into_iter().flat_map(f32::to_le_bytes).collect();
        Some(Cell { dtype: DType::F32, shape, bytes })
    }

    /// The names along a field's first dimension, where it has any.
    pub fn names_within(&self, field: &str) -> Option<&[String]> {
        self.probabilities.filter(|_| field == PROBABILITIES).map(|it| &it.names[..])
    }

    /// The shape that people read: text is one value, and so is a lone target or prediction.
    pub fn shape<'s>(&self, heading: &Heading, shape: &'s [usize]) -> &'s [usize] {
        let is_lone = heading.is_answer() && heading.shape == [1];
        if heading.dtype == DType::Text || is_lone { &[] } else { shape }
    }

    /// With classes by their names.
    pub fn scalars<'c>(&'c self, heading: &Heading, cell: &'c Cell) -> Vec<Scalar<'c>> {
        let whole = |number: i64| {
            let class = usize::try_from(number).ok().and_then(|number| self.classes.get(number));
            match class.filter(|_| heading.is_answer()) {
                Some(name) if self.classes_are_numbers => {
                    Scalar::Whole(name.parse().unwrap_or(number))
                }
                Some(name) => Scalar::Text(name.into()),
                None => Scalar::Whole(number),
            }
        };
        let decoded = || cell.dtype.decode(&cell.bytes).into_iter().flatten();
        match cell.dtype {
            DType::Text => vec![Scalar::Text(String::from_utf8_lossy(&cell.bytes))],
            DType::F64 => decoded().map(Scalar::Double).collect(),
            DType::F16 | DType::Bf16 | DType::F32 => {
                decoded().map(|number| Scalar::Single(number as f32)).collect()
            }
            // `decode` would round the largest.
            DType::I64 => cell
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|bytes| whole(i64::from_le_bytes(*bytes)))
                .collect(),
            _ => decoded().map(|number| whole(number as i64)).collect(),
        }
    }
}

impl Heading {
    fn is_answer(&self) -> bool {
        self.name == PREDICTION || self.name == TARGET
    }
}

/// Without the padding, where the field has a length.
fn cell<'a>(block: &'a Block, name: &str, sample: usize) -> Option<Cell<'a>> {
    let mut cell = padded_cell(block, name, sample)?;
    let length = padded_cell(block, &format!("{name}{LENGTH_SUFFIX}"), sample)
        .filter(|length| length.shape.is_empty() && cell.dtype != DType::Text)
        .and_then(|length| length.dtype.decode(&length.bytes)?.pop());
    if let Some((size, length)) = cell.shape.first_mut().zip(length)
        && (length as usize) < *size
    {
        let kept = cell.bytes.len() / *size * length as usize;
        cell.bytes.to_mut().truncate(kept);
        *size = length as usize;
    }
    Some(cell)
}

fn padded_cell<'a>(block: &'a Block, name: &str, sample: usize) -> Option<Cell<'a>> {
    Some(match block.fields.get(name)? {
        Column::Text(texts) => {
            let bytes = texts.get(sample)?.as_bytes();
            Cell { dtype: DType::Text, shape: vec![bytes.len()], bytes: bytes.into() }
        }
        Column::Array(Array { dtype, shape, bytes }) => {
            let width = bytes.len() / block.ids.len();
            let shape = shape.iter().skip(1).map(|size| *size as usize).collect();
            Cell { dtype: *dtype, shape, bytes: bytes[sample * width..][..width].into() }
        }
    })
}

/// Where the `number`th value of an array of `shape` stands in a `larger` one.
pub fn place_in(larger: &[usize], shape: &[usize], mut number: usize) -> usize {
    let (mut place, mut stride) = (0, 1);
    for (size, most) in shape.iter().zip(larger).rev() {
        place += number % size * stride;
        (number, stride) = (number / size, stride * most);
    }
    place
}
