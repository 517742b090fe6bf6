//! CSV, TSV and their kin.

use std::borrow::Cow;

use csv::StringRecord;
use memchr::{memchr, memchr_iter};

use super::header::{self, Dialect, reader};
use super::text::line_at;
use super::{Reading, on_threads};
use crate::error::{Result, quoted};
use crate::source::Source;
use crate::table::{Builder, Cell, Header, Plan, is_number, leading_number};

/// Less than this isn't worth a thread.
const BYTES_PER_THREAD: usize = 1 << 20;

pub(super) fn read(text: &str, reading: &Reading) -> Result<Source> {
    let Dialect { delimiter, start } = header::find(text, reading)?;
    let header_line = line_at(text, start);
    let (text, has_multiline_cells) = tidy_quotes(&text[start..], delimiter, header_line, reading)?;

    let (mut records, mut first) = (reader(&text, delimiter), StringRecord::new());
    records.read_record(&mut first).map_err(|error| reading.fault(error))?;
    let has_header = reading.options.header != Some(false);
    let body_start = if has_header { records.position().byte() as usize } else { 0 };
    let header = Header::new(column_names(&first, reading)?, "column");
    let plan = Plan::new(&header, reading)?;

    // A line feed ends a row unless it is quoted, so most files can be cut anywhere and read at
    // once.
    let blocks = if has_multiline_cells {
        1
    } else {
        (text.len() - body_start).div_ceil(BYTES_PER_THREAD).max(1)
    };
    let boundary = |block: usize| match body_start + block * BYTES_PER_THREAD {
        _ if block == 0 => body_start,
        at if block < blocks => {
            memchr(b'\n', &text.as_bytes()[at..]).map_or(text.len(), |end| at + end + 1)
        }
        _ => text.len(),
    };
    let pieces = on_threads(blocks, |blocks| {
        let (start, end) = (boundary(blocks.start), boundary(blocks.end));
        let mut builder = Builder::new(&header, &plan, Some(delimiter), reading);
        let lines_above = header_line + line_at(&text, start) - 2;
        read_rows(&text[start..end], delimiter, lines_above, &header, &mut builder, reading)?;
        Ok(builder)
    })?;
    let whole = pieces.into_iter().reduce(Builder::followed_by);
    whole.ok_or_else(|| reading.fault("is empty"))?.finish()
}

fn column_names(first: &StringRecord, reading: &Reading) -> Result<Vec<String>> {
    let numbered = || (0..first.len()).map(|number| number.to_string());
    if reading.options.header == Some(false) {
        return Ok(numbered().collect());
    }
    let mut names: Vec<_> = first.iter().map(|name| name.trim().to_owned()).collect();
    // `numpy.savetxt` writes its header as a comment.
    if let Some(name) = names.first_mut().filter(|name| name.starts_with("# ")) {
        *name = name[1..].trim_start().to_owned();
    }
    // pandas numbers columns that have no names.
    let named = || names.iter().filter(|name| !name.is_empty());
    let is_numbered = named().zip(numbered()).all(|(name, number)| *name == number);
    if reading.options.header.is_none() && !is_numbered && named().all(|name| is_number(name)) {
        let message = "its first row is numbers, not names; set header = false (columns are then \
                       \"0\", \"1\", …) or header = true";
        return Err(reading.fault(message).with_key("header"));
    }
    Ok(names)
}

fn read_rows(
    text: &str,
    delimiter: u8,
    lines_above: usize,
    header: &Header,
    builder: &mut Builder,
    reading: &Reading,
) -> Result<()> {
    // A delimiter may trail on the header, on the rows, or on both.
    let width = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let take = |builder: &mut Builder, line: usize, cells: &[Cell]| {
        let is_spare = |cell: &Cell| matches!(cell, Cell::Text(text) if text.trim().is_empty());
        // `""` alone on a line is how a table of one column writes a missing value.
        let is_missing_value = header.names.len() == 1 && matches!(cells, [Cell::Text("")]);
        if cells.iter().all(is_spare) && !is_missing_value {
            return Ok(());
        }
        if cells.len() < width || !cells.iter().skip(header.names.len()).all(is_spare) {
            let (count, first) = (cells.len(), quoted(&cells[0].text()));
            let message = format!(
                "row {line} has {count} cell(s), starting with {first}, but the header has {width}"
            );
            return Err(reading.fault(message));
        }
        builder.push(Some(line), |column| cells.get(column).copied().unwrap_or(Cell::Empty))
    };
    if memchr(b'"', text.as_bytes()).is_none() {
        let is_numeric = builder.numeric_columns();
        let (mut cells, mut start, mut line) = (Vec::new(), 0, lines_above);
        while start < text.len() {
            let allows_point = builder.point_is_decimal();
            start = split_line(text, start, delimiter, &is_numeric, allows_point, &mut cells);
            line += 1;
            if !matches!(cells[..], [Cell::Text("")]) {
                take(builder, line, &cells)?;
            }
        }
        return Ok(());
    }
    let (mut records, mut record) = (reader(text, delimiter), StringRecord::new());
    while records.read_record(&mut record).map_err(|error| reading.fault(error))? {
        // The reader's position is from before the line ends that it skips.
        let (start, line) =
            record.position().map_or((0, 0), |at| (at.byte() as usize, at.line() as usize));
        let line_ends =
            text.as_bytes()[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
        let line = lines_above + line + line_ends.filter(|&&byte| byte == b'\n').count();
        take(builder, line, &Vec::from_iter(record.iter().map(Cell::Text)))?;
    }
    Ok(())
}

/// Without quotes, cells can be borrowed where they lie, and most numbers read as they are passed,
/// which is several times faster. Gives where the next line starts.
fn split_line<'a>(
    text: &'a str,
    mut start: usize,
    delimiter: u8,
    is_numeric: &[bool],
    allows_point: bool,
    cells: &mut Vec<Cell<'a>>,
) -> usize {
    let ends_cell = |byte: &u8| (*byte == delimiter) | (*byte == b'\n');
    cells.clear();
    loop {
        let rest = &text.as_bytes()[start..];
        let is_numeric = is_numeric.get(cells.len()) == Some(&true);
        let length = match is_numeric.then(|| leading_number(rest, allows_point)).flatten() {
            Some((value, length)) if rest.get(length).is_some_and(ends_cell) => {
                cells.push(Cell::Float(value));
                length
            }
            _ => {
                let length = rest.iter().position(ends_cell).unwrap_or(rest.len());
                cells.push(Cell::Text(text[start..start + length].trim_end_matches('\r')));
                length
            }
        };
        start += length + 1;
        if rest.get(length) != Some(&delimiter) {
            return start;
        }
    }
}

/// Drops spaces before opening quotes, which the parser would take for text, and refuses a quote
/// that would swallow rows. Also says whether any cell spans lines.
fn tidy_quotes<'a>(
    text: &'a str,
    delimiter: u8,
    first_line: usize,
    reading: &Reading,
) -> Result<(Cow<'a, str>, bool)> {
    let bytes = text.as_bytes();
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
    let (mut tidied, mut copied, mut has_multiline_cells) = (String::new(), 0, false);
    let mut quotes = memchr_iter(b'"', bytes).peekable();
    while let Some(open) = quotes.next() {
        let is_padding = |byte: &&u8| matches!(byte, b' ' | b'\t') && **byte != delimiter;
        let cell_start = open - bytes[..open].iter().rev().take_while(is_padding).count();
        if !is_edge(bytes[..cell_start].last()) {
            continue;
        }
        let mut close = quotes.next();
        while close.is_some_and(|close| quotes.next_if_eq(&(close + 1)).is_some()) {
            close = quotes.next();
        }
        let spans_lines = memchr(b'\n', &bytes[open..close.unwrap_or(bytes.len())]).is_some();
        let ends_cell =
            |close: usize| is_edge(bytes[close + 1..].iter().find(|byte| !is_padding(byte)));
        if !close.is_some_and(|close| !spans_lines || ends_cell(close)) {
            let line = first_line + line_at(text, open) - 1;
            return Err(reading.fault(format!(
                "row {line} opens a quote that doesn't close at the end of a cell"
            )));
        }
        has_multiline_cells |= spans_lines;
        if cell_start < open {
            tidied.push_str(&text[copied..cell_start]);
            copied = open;
        }
    }
    let text = if copied == 0 { text.into() } else { (tidied + &text[copied..]).into() };
    Ok((text, has_multiline_cells))
}
