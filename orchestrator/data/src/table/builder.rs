//! Collecting a table's rows into a source.

use itertools::chain;
use orchestrator_vocabulary::Task;

use super::image_names::ImageFinder;
use super::number::{self, Marks};
use super::{Cell, Header, Plan};
use crate::error::{DataError, Result, quoted};
use crate::limits::{BYTES_IN_MEMORY, GIB};
use crate::reading::Reading;
use crate::source::{
    ImageFiles, Inputs, Interner, Label, Labels, Numbers, Origin, Source, Targets, Texts,
};

const MISSING_VALUES: &[&str] = &["NA", "N/A", "NaN", "null", "#N/A", "<NA>", "?"];
const TOTALS: &[&str] = &["total", "totals", "grand total", "sum"];

pub(crate) struct Builder<'a> {
    header: &'a Header,
    plan: &'a Plan,
    reading: &'a Reading<'a>,
    delimiter: Option<u8>,
    /// The entries of `missing_values` that are numbers.
    missing_numbers: Vec<f64>,
    origin: Origin,
    len: usize,
    marks: Marks,
    /// Missing values are NaN.
    features: Vec<f32>,
    targets: Vec<f32>,
    /// The categorical columns, then the group, then the class: those that the plan has.
    labels: Vec<(usize, Interner)>,
    has_classes: bool,
    ids: Texts,
    images: Texts,
}

impl<'a> Builder<'a> {
    pub fn new(
        header: &'a Header,
        plan: &'a Plan,
        delimiter: Option<u8>,
        reading: &'a Reading,
    ) -> Self {
        let has_classes =
            plan.targets.len() == 1 && matches!(reading.task, None | Some(Task::Classification));
        let class = plan.targets.first().filter(|_| has_classes);
        let labels = chain!(&plan.categorical, &plan.group, class);
        let missing_values = reading.options.missing_values.iter().flatten();
        Self {
            header,
            plan,
            reading,
            delimiter,
            missing_numbers: missing_values.filter_map(|text| text.parse().ok()).collect(),
            origin: Origin { path: reading.path.into(), lines: Vec::new() },
            len: 0,
            marks: Marks::default(),
            features: Vec::new(),
            targets: Vec::new(),
            labels: labels.map(|&column| (column, Interner::default())).collect(),
            has_classes,
            ids: Texts::default(),
            images: Texts::default(),
        }
    }

    /// Adds a row, asking for the cells that the plan uses.
    pub fn push<'c>(
        &mut self,
        line: Option<usize>,
        cell: impl Fn(usize) -> Cell<'c>,
    ) -> Result<()> {
        let plan = self.plan;
        self.reading.tick(self.len);
        self.check_room(self.len)?;
        self.origin.lines.extend(line.map(|line| u32::try_from(line).unwrap_or(u32::MAX)));
        // Most rows are numbers throughout, which one tight loop takes.
        let (start, mut is_plain) = (self.features.len(), self.missing_numbers.is_empty());
        self.features.extend(plan.numbers.iter().map(|&column| match cell(column) {
            Cell::Float(value) => value as f32,
            _ => {
                is_plain = false;
                f32::NAN
            }
        }));
        for (at, &column) in (start..).zip(if is_plain { &[][..] } else { &plan.numbers }) {
            self.features[at] = self.number(cell(column), column)?;
        }
        for &column in if self.has_classes { &[][..] } else { &plan.targets } {
            let value = self.number(cell(column), column)?;
            self.targets.push(value);
        }
        for (column, labels) in &mut self.labels {
            labels.push(&cell(*column).text());
        }
        for (column, texts) in [(plan.id, &mut self.ids), (plan.image, &mut self.images)] {
            let Some(column) = column else { continue };
            match cell(column).text() {
                text if text.is_empty() => {
                    let name = &self.header.names[column];
                    return Err(self.origin.fault(self.len, name, "the cell is empty"));
                }
                text => texts.push(&text),
            }
        }
        if let Some(&column) = plan.nameless.iter().find(|&&column| !cell(column).text().is_empty())
        {
            let (row, number) = (self.origin.row(self.len), column + 1);
            return Err(self
                .reading
                .fault(format!("{row} has a value in column {number}, which has no name")));
        }
        self.len += 1;
        Ok(())
    }

    /// Refuses a table of so many rows if it would be past the limit.
    pub fn check_room(&self, rows: usize) -> Result<()> {
        let values =
            rows * (self.plan.numbers.len() + self.plan.targets.len() + self.labels.len() + 1);
        if values as u64 * 4 <= BYTES_IN_MEMORY {
            return Ok(());
        }
        Err(self
            .reading
            .fault(format!("a table may take {GIB} GiB in memory; store larger data as NPY")))
    }

    fn fault(&self, row: usize, column: usize, message: impl std::fmt::Display) -> DataError {
        self.origin.fault(row, &self.header.names[column], message)
    }

    fn is_missing(&self, text: &str) -> bool {
        text.is_empty()
            || match &self.reading.options.missing_values {
                Some(marks) => marks.iter().any(|mark| mark.eq_ignore_ascii_case(text)),
                None => MISSING_VALUES.iter().any(|mark| mark.eq_ignore_ascii_case(text)),
            }
    }

    #[inline]
    fn number(&mut self, cell: Cell, column: usize) -> Result<f32> {
        let value = match cell {
            Cell::Empty => f64::NAN,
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
        Ok(if self.missing_numbers.contains(&value) { f32::NAN } else { value as f32 })
    }

    /// By column: whether only its value as `f32` is wanted, and not its spelling or more digits.
    pub fn numeric_columns(&self) -> Vec<bool> {
        let mut is_numeric = vec![false; self.header.names.len()];
        let numbers = self.plan.numbers.iter().chain(&self.plan.targets);
        numbers.for_each(|column| is_numeric[*column] = self.missing_numbers.is_empty());
        let labels = self.labels.iter().map(|(column, _)| *column);
        let texts = labels.chain(self.plan.id).chain(self.plan.image);
        texts.for_each(|column| is_numeric[column] = false);
        is_numeric
    }

    /// The decimal mark, once more numbers that have it can teach nothing.
    pub fn decimal_mark(&self) -> Option<u8> {
        match self.reading.options.decimal {
            Some(mark) => Some(mark as u8),
            None => self.marks.settled(self.delimiter),
        }
    }

    fn unusual_number(&mut self, text: &str, column: usize) -> Result<f64> {
        if let Some((value, mark)) = number::parse(text, self.reading.options.decimal) {
            mark.inspect(|&mark| self.marks.see(mark, self.len, column, text));
            return Ok(value);
        }
        if self.is_missing(text) {
            return Ok(f64::NAN);
        }
        if let Some(value) =
            ["false", "true"].iter().position(|truth| truth.eq_ignore_ascii_case(text))
        {
            return Ok(value as f64);
        }
        let is_target = self.plan.targets.contains(&column);
        if is_target && self.reading.targets_optional {
            return Ok(f64::NAN);
        }
        let advice = if is_target {
            r#"if the targets are classes, the task must be "classification""#
        } else {
            "if the column holds text, name it in `categorical` or as `id`, or leave it out of \
             `features`"
        };
        Err(self.fault(self.len, column, format!("{} is not a number; {advice}", quoted(text))))
    }

    /// Takes the rows of the file's next part.
    pub fn append(&mut self, later: Self) -> Result<()> {
        if self.len == 0 {
            *self = later;
            return Ok(());
        }
        self.marks.append(later.marks, self.len);
        self.len += later.len;
        self.origin.lines.extend(later.origin.lines);
        self.features.extend(later.features);
        self.targets.extend(later.targets);
        self.labels
            .iter_mut()
            .zip(&later.labels)
            .for_each(|(labels, later)| labels.1.append(&later.1));
        self.ids.append(&later.ids);
        self.images.append(&later.images);
        self.check_room(self.len)
    }

    pub fn finish(mut self) -> Result<Source> {
        self.check_whole()?;
        let labels = std::mem::take(&mut self.labels).into_iter();
        let labels = labels.map(|(column, texts)| {
            texts.finish(&self.header.names[column], |text| self.label(text))
        });
        let mut labels: Vec<_> = labels.collect();
        let classes = labels.pop_if(|_| self.has_classes);
        let groups = labels.pop_if(|_| self.plan.group.is_some());
        let targets = self.targets(classes)?;
        let inputs = match self.plan.image {
            Some(column) => Inputs::Images(self.image_files(column)?),
            None => {
                let names = self.names(&self.plan.numbers);
                Inputs::Numbers(Numbers::table(self.features, self.len, names))
            }
        };
        let ids = self.plan.id.map(|_| self.ids);
        let Self { origin, len, .. } = self;
        Ok(Source { origin, len, ids, inputs, categorical: labels, targets, groups })
    }

    fn check_whole(&self) -> Result<()> {
        let Some(last) = self.len.checked_sub(1) else {
            return Err(self.reading.fault("has no rows of data"));
        };
        self.check_room(self.len)?;
        if let (None, Some((seen, why))) =
            (self.reading.options.decimal, self.marks.doubt(self.delimiter))
        {
            let message = format!(r#"{} {why}; set decimal = "." or ",""#, quoted(&seen.text));
            return Err(self.fault(seen.row, seen.column, message).with_key("decimal"));
        }
        let Some(column) = self.plan.id else { return Ok(()) };
        if self.delimiter.is_some() && TOTALS.contains(&&self.ids.get(last).to_lowercase()[..]) {
            let message = format!(
                "{} in the last row looks like a total, not a sample; remove it",
                quoted(self.ids.get(last))
            );
            return Err(self.fault(last, column, message));
        }
        self.origin.check_ids(&self.ids, &self.header.names[column])
    }

    fn names(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.header.names[column].clone()).collect()
    }

    fn label(&self, text: &str) -> Label {
        if self.is_missing(text) {
            return Label::new("", None);
        }
        let has_commas = self.marks.comma.is_some()
            || (self.delimiter == Some(b';') && self.marks.point.is_none());
        let found = if has_commas && text.contains(',') { ',' } else { '.' };
        let number = number::parse(text, self.reading.options.decimal.or(Some(found)));
        Label::new(text, number.map(|number| number.0))
    }

    fn targets(&mut self, classes: Option<Labels>) -> Result<Targets> {
        let is_blank = match &classes {
            Some(classes) => classes.distinct.iter().all(Label::is_missing),
            None => self.targets.iter().all(|value| value.is_nan()),
        };
        if self.plan.targets.is_empty() || (is_blank && self.reading.targets_optional) {
            return Ok(Targets::None);
        }
        let values = match classes {
            Some(classes) if self.reading.task.is_some() || !classes.look_continuous() => {
                return Ok(Targets::Labels(classes));
            }
            Some(classes) => {
                let value = |label: &Label| label.number.as_ref().map_or(f32::NAN, |n| n.0 as f32);
                (0..self.len).map(|row| value(&classes.distinct[classes.code(row)])).collect()
            }
            None => std::mem::take(&mut self.targets),
        };
        Ok(Targets::Numbers(Numbers::table(values, self.len, self.names(&self.plan.targets))))
    }

    fn image_files(&self, column: usize) -> Result<ImageFiles> {
        let mut finder = ImageFinder::new(self.images.get(0), self.reading);
        let (mut names, mut bytes) = (Texts::default(), 0);
        for row in 0..self.len {
            self.reading.tick(row);
            let found = finder.find(self.images.get(row));
            let (name, size) =
                found.map_err(|why| self.fault(row, column, why).with_key("image"))?;
            names.push(&name);
            bytes += size;
        }
        Ok(ImageFiles { root: finder.root, names, bytes })
    }
}
