//! Tables whose rows carry their own names and may nest: JSON Lines and Parquet.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::ops::Range;

use super::names::list_of;
use super::{Builder, Cell, Header, Plan, fold};
use crate::error::{Result, quoted};
use crate::reading::Reading;
use crate::source::Source;

enum Value {
    Text(Range<usize>),
    EmptyList,
    Other(Cell<'static>),
}

/// One row's leaves, named like `size.width` and `pixels[3]`. Its buffers serve every row.
#[derive(Default)]
pub(crate) struct Record {
    pub line: Option<usize>,
    path: String,
    text: String,
    leaves: Vec<(Range<usize>, Value)>,
}

impl Record {
    pub fn in_key<T>(&mut self, key: &str, fill: impl FnOnce(&mut Self) -> T) -> T {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.within(format_args!("{dot}{}", key.trim()), fill)
    }

    pub fn in_item<T>(&mut self, index: usize, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.within(format_args!("[{index}]"), fill)
    }

    fn within<T>(&mut self, step: std::fmt::Arguments, fill: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.path.len();
        self.path.write_fmt(step).expect("writing to a string can't fail");
        let result = fill(self);
        self.path.truncate(outer);
        result
    }

    pub fn push(&mut self, cell: Cell) {
        let mut keep = |text: &str| {
            self.text.push_str(text);
            self.text.len() - text.len()..self.text.len()
        };
        let name = keep(&self.path);
        let value = match cell {
            Cell::Text(text) => Value::Text(keep(text)),
            Cell::Empty => Value::Other(Cell::Empty),
            Cell::Integer(value) => Value::Other(Cell::Integer(value)),
            Cell::Float(value) => Value::Other(Cell::Float(value)),
        };
        self.leaves.push((name, value));
    }

    pub fn push_empty_list(&mut self) {
        self.push(Cell::Empty);
        if let Some((_, value)) = self.leaves.last_mut() {
            *value = Value::EmptyList;
        }
    }

    fn clear(&mut self) {
        self.text.clear();
        self.leaves.clear();
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.leaves.iter().map(|leaf| &self.text[leaf.0.clone()])
    }

    fn cell(&self, leaf: usize) -> Cell<'_> {
        match &self.leaves[leaf].1 {
            Value::Text(range) => Cell::Text(&self.text[range.clone()]),
            Value::EmptyList => Cell::Empty,
            Value::Other(cell) => *cell,
        }
    }
}

/// A column of the first row. A null or an empty list there doesn't yet say what is inside it.
enum Column {
    Known(String),
    Null(String),
    EmptyList(String),
}

impl Column {
    /// The leaves of `record` that are `name`, or are inside it. Every leaf is inside "".
    fn within(record: &Record, name: &str) -> Vec<Self> {
        let is_inside =
            |rest: &str| name.is_empty() || rest.is_empty() || rest.starts_with(['.', '[']);
        let leaves = record.names().zip(&record.leaves);
        let inside = leaves.filter(|(leaf, _)| leaf.strip_prefix(name).is_some_and(is_inside));
        let column = |(leaf, (_, value)): (&str, &(_, Value))| match value {
            Value::Other(Cell::Empty) => Self::Null(leaf.into()),
            Value::EmptyList => Self::EmptyList(leaf.into()),
            _ => Self::Known(leaf.into()),
        };
        inside.map(column).collect()
    }
}

/// The first row's leaves, with each null among them replaced by what a later row has there.
fn column_names(
    mut next: impl FnMut(&mut Record) -> Result<bool>,
    reading: &Reading,
) -> Result<Vec<String>> {
    let mut record = Record::default();
    if !next(&mut record)? {
        return Err(reading.fault("has no rows of data"));
    }
    let mut columns = Column::within(&record, "");
    for row in 1.. {
        reading.tick(row);
        record.clear();
        if columns.iter().all(|column| matches!(column, Column::Known(_))) || !next(&mut record)? {
            break;
        }
        let mut resolved = Vec::with_capacity(columns.len());
        for column in columns {
            let later = match &column {
                Column::Null(name) | Column::EmptyList(name) if !name.is_empty() => {
                    Column::within(&record, name)
                }
                _ => Vec::new(),
            };
            match (&later[..], &column) {
                ([], _) => resolved.push(column),
                ([Column::Null(same)], Column::EmptyList(name)) if same == name => {
                    resolved.push(column)
                }
                _ => resolved.extend(later),
            }
        }
        columns = resolved;
    }
    let name = |column| match column {
        Column::Known(name) | Column::Null(name) => Some(name),
        Column::EmptyList(_) => None,
    };
    Ok(columns.into_iter().filter_map(name).collect())
}

/// What `open` gives fills an empty record with the next row, or says that there is none. The first
/// row fixes the columns; a later one that lacks some has missing values there. `rows` is their
/// number, where the file states it.
pub(crate) fn read_records<Next: FnMut(&mut Record) -> Result<bool>>(
    reading: &Reading,
    rows: Option<usize>,
    open: impl Fn() -> Result<Next>,
) -> Result<Source> {
    let header = Header::new(column_names(open()?, reading)?, "column");
    let plan = Plan::new(&header, reading)?;
    let mut builder = Builder::new(&header, &plan, None, reading);
    builder.check_room(rows.unwrap_or(0))?;
    let (mut record, mut next) = (Record::default(), open()?);
    let folded_list = |name: &str| fold(list_of(name).unwrap_or(name));
    let used: HashSet<_> = plan.used().map(|column| folded_list(&header.names[column])).collect();
    let is_late_target = |name: &str| {
        let name = list_of(name).unwrap_or(name);
        let is_target = reading.targets().iter().any(|target| fold(target) == fold(name));
        reading.targets_optional && is_target && !header.is_list(name)
    };
    let mut columns: HashMap<String, Option<usize>> = HashMap::new();
    let mut leaves = vec![None; header.names.len()];
    for row in 0.. {
        record.clear();
        if !next(&mut record)? {
            break;
        }
        leaves.fill(None);
        for (leaf, name) in record.names().enumerate() {
            let fault = |message| {
                let place = record
                    .line
                    .map_or(format!("row {row} (counting from 0)"), |line| format!("row {line}"));
                Err(reading.fault(format!("{place} has {}{message}", quoted(name))))
            };
            let column = match columns.get(name) {
                _ if header.names.get(leaf).is_some_and(|expected| expected == name) => Some(leaf),
                Some(&column) => column,
                None => {
                    let found = header.find(name).ok().filter(|_| !header.is_list(name));
                    *columns.entry(name.into()).or_insert(found.map(|columns| columns[0]))
                }
            };
            match column {
                Some(column) if leaves[column].replace(leaf).is_some() => return fault(" twice"),
                None if matches!(record.cell(leaf), Cell::Empty) => {}
                None if is_late_target(name) => reading.warn(
                    "the first row has no target, so all are predicted without `target` and `loss`",
                ),
                None if used.contains(&folded_list(name)) => {
                    return fault(
                        ", which the first row lacks; a list must be equally long in every row",
                    );
                }
                None if plan.takes_all => {
                    return fault(
                        ", which the first row lacks; add it there, or list the `features`",
                    );
                }
                _ => {}
            }
        }
        builder.push(record.line, |column| {
            leaves[column].map_or(Cell::Empty, |leaf| record.cell(leaf))
        })?;
    }
    builder.finish()
}
