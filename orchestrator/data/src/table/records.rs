//! Tables whose rows carry their own names and may nest: JSON Lines, Parquet and tar files.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::ops::Range;

use super::names::list_of;
use super::{Builder, Cell, Header, Layout, Table, disagreement, fold};
use crate::error::{Result, quoted};
use crate::reading::Reading;
use crate::source::{Place, row_name};

enum Value {
    Text(Range<usize>),
    EmptyList,
    Packed(Place),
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
            Cell::Packed(place) => Value::Packed(*place),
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
            Value::Packed(place) => Cell::Packed(place),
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
) -> Result<Option<Vec<String>>> {
    let mut record = Record::default();
    if !next(&mut record)? {
        return Ok(None);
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
    Ok(Some(columns.into_iter().filter_map(name).collect()))
}

/// What is known of a file's records before they are read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Records {
    pub count: Option<usize>,
    /// Whether all of a column's values are of one type, which other parts must then share.
    pub are_typed: bool,
    pub are_archived: bool,
}

/// What `open` gives fills an empty record with the next row, or says that there is none. The
/// split's first row fixes the columns; a later one that lacks some has missing values there.
pub(crate) fn read_records<Next: FnMut(&mut Record) -> Result<bool>>(
    table: &mut Table,
    reading: &Reading,
    records: Records,
    open: impl Fn() -> Result<Next>,
) -> Result<()> {
    let layout = match table.first() {
        Some(first) => first,
        None => {
            let Some(names) = column_names(open()?, reading)? else { return Ok(()) };
            let mut header =
                Header::new(names, if records.are_archived { "member" } else { "column" });
            header.is_archive = records.are_archived;
            table.layout(header, None, reading)?.0
        }
    };
    table.check_room(records.count.unwrap_or(0))?;
    let (mut builder, mut matcher) =
        (Builder::new((&layout, &layout), None, reading), Matcher::new(&layout, reading));
    let (mut record, mut next) = (Record::default(), open()?);
    while next(&mut record)? {
        let leaves = matcher.leaves_of(&record)?;
        let cell = |column: usize| leaves[column].map_or(Cell::Empty, |leaf| record.cell(leaf));
        let pushed = builder.push(record.line, cell);
        // Where a part differs from the first, that is the better thing to hear of.
        if pushed.is_err() {
            matcher.compare(table, records.are_typed, false)?;
        }
        pushed?;
        if builder.is_full() {
            table.add(builder.take())?;
        }
        record.clear();
    }
    matcher.compare(table, records.are_typed, true)?;
    table.add(builder.take())
}

/// Finds the leaves of each of a file's records among the columns.
struct Matcher<'a> {
    layout: &'a Layout,
    reading: &'a Reading<'a>,
    /// The columns that are read, or the lists that they are items of.
    used: HashSet<String>,
    columns: HashMap<String, Option<usize>>,
    /// By column: its leaf in this record, and whether any had one, and what that held.
    leaves: Vec<Option<usize>>,
    seen: Vec<Option<Option<&'static str>>>,
    rows: usize,
}

fn folded_list(name: &str) -> String {
    fold(list_of(name).unwrap_or(name))
}

impl<'a> Matcher<'a> {
    fn new(layout: &'a Layout, reading: &'a Reading) -> Self {
        let names = &layout.header.names;
        let used = layout.plan.used().map(|column| folded_list(&names[column])).collect();
        let (leaves, seen) = (vec![None; names.len()], vec![None; names.len()]);
        Self { layout, reading, used, columns: HashMap::new(), leaves, seen, rows: 0 }
    }

    fn leaves_of(&mut self, record: &Record) -> Result<&[Option<usize>]> {
        let header = &self.layout.header;
        self.leaves.fill(None);
        for (leaf, name) in record.names().enumerate() {
            let column = match self.columns.get(name) {
                _ if header.names.get(leaf).is_some_and(|expected| expected == name) => Some(leaf),
                Some(&column) => column,
                None => {
                    let found = header.find(name).ok().filter(|_| !header.is_list(name));
                    *self.columns.entry(name.into()).or_insert(found.map(|columns| columns[0]))
                }
            };
            let Some(column) = column else {
                self.check_stranger(record, leaf, name)?;
                continue;
            };
            if self.leaves[column].replace(leaf).is_some() {
                let row = row_name(record.line, self.rows);
                return Err(self.reading.fault(format!("{row} has {} twice", quoted(name))));
            }
            let kind = self.seen[column].get_or_insert(None);
            *kind = kind.or_else(|| match record.cell(leaf) {
                Cell::Empty => None,
                Cell::Text("true" | "false") | Cell::Integer(_) | Cell::Float(_) => {
                    Some("has numbers")
                }
                Cell::Text(_) => Some("has text"),
                Cell::Packed(_) => Some("has images"),
            });
        }
        self.rows += 1;
        Ok(&self.leaves)
    }

    /// For a leaf that is no column.
    fn check_stranger(&self, record: &Record, leaf: usize, name: &str) -> Result<()> {
        let (Layout { path, header, plan }, reading) = (self.layout, self.reading);
        let list = list_of(name).unwrap_or(name);
        let is_target = || reading.targets().iter().any(|target| fold(target) == fold(list));
        let advice = if matches!(record.cell(leaf), Cell::Empty) {
            return Ok(());
        } else if reading.targets_optional && is_target() && !header.is_list(list) {
            reading.warn(
                "the first row has no target, so all are predicted without `target` and `loss`",
            );
            return Ok(());
        } else if self.used.contains(&folded_list(name)) {
            "a list must be equally long in every row"
        } else if plan.takes_all {
            "add it there, or list the `features`"
        } else {
            return Ok(());
        };
        let of =
            if path == reading.path { String::new() } else { format!(" of {}", path.display()) };
        let (row, name) = (row_name(record.line, self.rows), quoted(name));
        Err(reading.fault(format!("{row} has {name}, which the first row{of} lacks; {advice}")))
    }

    /// Refuses a part that differs from those before it in a column that is read.
    fn compare(&self, table: &mut Table, is_typed: bool, is_whole: bool) -> Result<()> {
        let (Layout { path: first, header, plan }, part) = (self.layout, self.reading.path);
        for column in plan.used().filter(|_| self.rows > 0) {
            let name = &header.names[column];
            // A list that is null or empty throughout has no items, but it is there.
            let has_list =
                || self.columns.keys().any(|other| folded_list(other) == folded_list(name));
            match self.seen[column] {
                None if (is_whole || is_typed) && first != part && !has_list() => {
                    return Err(disagreement(name, (first, "has it"), (part, "doesn't")));
                }
                Some(Some(kind)) if is_typed && !plan.texts.contains(&column) => {
                    let (other, its) = table.kinds.entry(column).or_insert((part.into(), kind));
                    if *its != kind {
                        return Err(disagreement(name, (other, its), (part, kind)));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
