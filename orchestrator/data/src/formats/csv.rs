//! CSV, TSV and their kin.

use std::borrow::Cow;

use csv::StringRecord;
use memchr::{memchr, memchr_iter};

use super::header::{self, Dialect, reader};
use super::rows::read_rows;
use super::text::{BYTES_PER_THREAD, any_piece, line_at};
use crate::error::Result;
use crate::reading::Reading;
use crate::source::Source;
use crate::table::{Builder, Header, Plan, is_number};
use crate::threads;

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
    let block = |block: usize| &text[boundary(block)..boundary(block + 1)];
    let count_lines = |number| memchr_iter(b'\n', block(number).as_bytes()).count();
    let mut lines_above = vec![header_line + line_at(&text, body_start) - 2];
    for (number, lines) in threads::map(blocks - 1, count_lines).into_iter().enumerate() {
        lines_above.push(lines_above[number] + lines);
    }

    let new_builder = || Builder::new(&header, &plan, Some(delimiter), reading);
    let read_block = |number: usize| {
        let mut builder = new_builder();
        read_rows(block(number), delimiter, lines_above[number], &header, &mut builder, reading)?;
        Ok(builder)
    };
    let mut whole = new_builder();
    // Blank lines are no rows, and a row takes at least a byte for each cell.
    let rows = lines_above[blocks - 1] - lines_above[0];
    whole.check_room(rows.min(text.len() / header.names.len().max(1)))?;
    threads::in_order(blocks, read_block, |later| whole.append(later))?;
    whole.finish()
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

/// Drops spaces before opening quotes, which the parser would take for text, and refuses a quote
/// that would swallow rows. Also says whether any cell spans lines.
fn tidy_quotes<'a>(
    text: &'a str,
    delimiter: u8,
    first_line: usize,
    reading: &Reading,
) -> Result<(Cow<'a, str>, bool)> {
    if !any_piece(text, |_, piece| memchr(b'"', piece).is_some()) {
        return Ok((text.into(), false));
    }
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
