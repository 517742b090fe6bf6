//! Reading a table's cells as what the plan says they are.

use std::fmt::Display;
use std::path::Path;

use itertools::chain;
use orchestrator_config::options::data::{InputType, MISSING_VALUES};

use super::number::{self, Marks};
use super::{Cell, Layout};
use crate::error::{DataError, Result, quoted};
use crate::reading::Reading;
use crate::source::{Interner, NO_WHOLE_NUMBER, Place, TextList, cell_fault, row_name};

/// Up to here, a float stands for one whole number alone.
const EXACT_IN_FLOATS: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub(super) fn is_missing(text: &str, reading: &Reading) -> bool {
    text.is_empty()
        || match &reading.options.missing_values {
            Some(marks) => marks.iter().any(|mark| mark.eq_ignore_ascii_case(text)),
            None => MISSING_VALUES.iter().any(|mark| mark.eq_ignore_ascii_case(text)),
        }
}

/// Some rows that follow one another.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(super) len: usize,
    pub(super) lines: Vec<u32>,
    pub(super) marks: Marks,
    /// Missing values are NaN.
    pub(super) features: Vec<f32>,
    /// In their place, with `dtype = "i64"`.
    pub(super) whole_features: Vec<i64>,
    pub(super) targets: Vec<f32>,
    pub(super) labels: Vec<Interner>,
    pub(super) texts: Vec<TextList>,
    pub(super) ids: TextList,
    /// Of the images and of the masks: their files' names, or their places in this file.
    pub(super) images: [(TextList, Vec<Place>); 2],
}

pub(crate) struct Builder<'a> {
    layout: &'a Layout,
    reading: &'a Reading<'a>,
    delimiter: Option<u8>,
    /// The split's first part, if this is another.
    first_part: Option<&'a Path>,
    /// The entries of `missing_values` that are numbers.
    missing_numbers: Vec<f64>,
    label_columns: Vec<usize>,
    /// Of the row being read: its number in the file, and its line.
    row: usize,
    line: Option<usize>,
    chunk: Chunk,
}

impl<'a> Builder<'a> {
    /// `first` is the layout of the split's first part.
    pub fn new(
        (layout, first): (&'a Layout, &'a Layout),
        delimiter: Option<u8>,
        reading: &'a Reading,
    ) -> Self {
        let missing_values = reading.options.missing_values.iter().flatten();
        let mut builder = Self {
            layout,
            reading,
            delimiter,
            first_part: Some(&*first.path).filter(|first| *first != reading.path),
            missing_numbers: missing_values.filter_map(|text| text.parse().ok()).collect(),
            label_columns: layout.plan.labels(reading.task).collect(),
            row: 0,
            line: None,
            chunk: Chunk::default(),
        };
        builder.take();
        builder
    }

    /// The rows that have been added since the last call.
    pub fn take(&mut self) -> Chunk {
        let labels = vec![Interner::default(); self.label_columns.len()];
        let texts = vec![TextList::default(); self.layout.plan.texts.len()];
        std::mem::replace(&mut self.chunk, Chunk { labels, texts, ..Chunk::default() })
    }

    /// Whether enough has been added to be worth a [`take`](Self::take).
    pub fn is_full(&self) -> bool {
        let Chunk { len, features, whole_features, texts, .. } = &self.chunk;
        let text: usize = texts.iter().map(TextList::bytes).sum();
        64 * len + 4 * features.len() + 8 * whole_features.len() + text >= 1 << 20
    }

    /// Adds a row, asking for the cells that the plan uses.
    pub fn push<'c>(
        &mut self,
        line: Option<usize>,
        cell: impl Fn(usize) -> Cell<'c>,
    ) -> Result<()> {
        let plan = &self.layout.plan;
        self.reading.tick(self.row);
        self.line = line;
        self.chunk.lines.extend(line.map(|line| u32::try_from(line).unwrap_or(u32::MAX)));
        match self.reading.dtype() {
            InputType::F32 => self.push_floats(&cell)?,
            InputType::I64 => {
                for &column in &plan.numbers {
                    let value = self.whole_number(cell(column), column)?;
                    self.chunk.whole_features.push(value);
                }
            }
        }
        for &column in if plan.has_classes(self.reading.task) { &[][..] } else { &plan.targets } {
            let value = self.number(cell(column), column)?;
            self.chunk.targets.push(value as f32);
        }
        for (column, labels) in self.label_columns.iter().zip(&mut self.chunk.labels) {
            labels.push(&cell(*column).text());
        }
        for (column, texts) in plan.texts.iter().zip(&mut self.chunk.texts) {
            match cell(*column) {
                Cell::Text(text) => texts.push(text),
                other => texts.push(&other.text()),
            }
        }
        if let Some(column) = plan.id {
            let id = self.filled(cell(column), column)?;
            self.chunk.ids.push(&id);
        }
        for (role, column) in [plan.image, plan.mask].into_iter().enumerate() {
            column
                .into_iter()
                .try_for_each(|column| self.push_image(role, cell(column), column))?;
        }
        if let Some(&column) = plan.nameless.iter().find(|&&column| !cell(column).text().is_empty())
        {
            let (row, number) = (self.row_name(), column + 1);
            return Err(self
                .reading
                .fault(format!("{row} has a value in column {number}, which has no name")));
        }
        (self.row, self.chunk.len) = (self.row + 1, self.chunk.len + 1);
        Ok(())
    }

    #[inline]
    fn push_floats<'c>(&mut self, cell: &impl Fn(usize) -> Cell<'c>) -> Result<()> {
        let columns = &self.layout.plan.numbers;
        // Most rows are numbers throughout, which one tight loop takes.
        let (start, mut is_plain) = (self.chunk.features.len(), self.missing_numbers.is_empty());
        self.chunk.features.extend(columns.iter().map(|&column| match cell(column) {
            Cell::Float(value) => value as f32,
            _ => {
                is_plain = false;
                f32::NAN
            }
        }));
        for (at, &column) in (start..).zip(if is_plain { &[][..] } else { columns }) {
            self.chunk.features[at] = self.number(cell(column), column)? as f32;
        }
        Ok(())
    }

    fn push_image(&mut self, role: usize, cell: Cell, column: usize) -> Result<()> {
        match cell {
            Cell::Packed(place) if *place != Place::Absent || self.reading.skips() => {
                self.chunk.images[role].1.push(*place);
            }
            _ => {
                let name = self.filled(cell, column)?;
                self.chunk.images[role].0.push(&name);
            }
        }
        Ok(())
    }

    fn filled<'c>(&self, cell: Cell<'c>, column: usize) -> Result<std::borrow::Cow<'c, str>> {
        let text = Some(cell.text()).filter(|text| !text.is_empty());
        text.ok_or_else(|| self.fault(column, "the cell is empty"))
    }

    fn row_name(&self) -> String {
        row_name(self.line, self.row)
    }

    fn fault(&self, column: usize, message: impl Display) -> DataError {
        cell_fault(self.reading.path, &self.row_name(), &self.layout.header.names[column], message)
    }

    #[inline]
    fn number(&mut self, cell: Cell, column: usize) -> Result<f64> {
        let value = match cell {
            Cell::Empty | Cell::Packed(_) => f64::NAN,
            Cell::Integer(value) => value as f64,
            Cell::Float(value) => value,
            Cell::Text(text) => match text.parse() {
                Ok(value)
                    if self.decimal_mark() == Some(b'.') || !text.as_bytes().contains(&b'.') =>
                {
                    value
                }
                _ => self.unusual_number(text.trim(), column)?,
            },
        };
        Ok(if self.missing_numbers.contains(&value) { f64::NAN } else { value })
    }

    fn whole_number(&mut self, cell: Cell, column: usize) -> Result<i64> {
        let value = self.number(cell, column)?;
        let whole = match cell {
            _ if value.is_nan() => return Ok(NO_WHOLE_NUMBER),
            _ if value.fract() == 0.0 && value.abs() < EXACT_IN_FLOATS => Some(value as i64),
            Cell::Float(_) => None,
            _ => cell.text().parse().ok().filter(|whole| *whole != NO_WHOLE_NUMBER),
        };
        let message =
            || format!(r#"{} is no whole number that dtype = "i64" holds"#, quoted(&cell.text()));
        whole.ok_or_else(|| self.fault(column, message()))
    }

    /// By column: whether only its value as `f32` is wanted, and not its spelling or more digits.
    pub fn numeric_columns(&self) -> Vec<bool> {
        let Layout { header, plan, .. } = self.layout;
        let mut is_numeric = vec![false; header.names.len()];
        let features = plan.numbers.iter().filter(|_| self.reading.dtype() == InputType::F32);
        for column in features.chain(&plan.targets) {
            is_numeric[*column] = self.missing_numbers.is_empty();
        }
        let texts = chain!(&self.label_columns, &plan.texts, &plan.id, &plan.image, &plan.mask);
        texts.for_each(|column| is_numeric[*column] = false);
        is_numeric
    }

    /// The decimal mark, once more numbers that have it can teach nothing.
    pub fn decimal_mark(&self) -> Option<u8> {
        match self.reading.options.decimal {
            Some(mark) => Some(mark as u8),
            None => self.chunk.marks.settled(self.delimiter),
        }
    }

    fn unusual_number(&mut self, text: &str, column: usize) -> Result<f64> {
        if let Some((value, mark)) = number::parse(text, self.reading.options.decimal) {
            let (row, name) = (self.chunk.len, &self.layout.header.names[column]);
            mark.inspect(|&mark| self.chunk.marks.see(mark, row, name, text));
            return Ok(value);
        }
        if is_missing(text, self.reading) {
            return Ok(f64::NAN);
        }
        if let Some(value) =
            ["false", "true"].iter().position(|truth| truth.eq_ignore_ascii_case(text))
        {
            return Ok(value as f64);
        }
        let is_target = self.layout.plan.targets.contains(&column);
        if is_target && self.reading.targets_optional {
            return Ok(f64::NAN);
        }
        let advice = if is_target {
            r#"if the targets are classes, the task must be "classification""#
        } else {
            "if the column holds text, name it in `categorical` or `text` or as `id`, or leave it \
             out of `features`"
        };
        let unlike =
            self.first_part.map(|it| format!(", as that column's are in {}", it.display()));
        let (text, unlike) = (quoted(text), unlike.unwrap_or_default());
        Err(self.fault(column, format!("{text} is not a number{unlike}; {advice}")))
    }
}
