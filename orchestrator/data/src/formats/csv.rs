//! CSV, TSV and their kin.

use std::borrow::Cow;
use std::ops::Range;

use csv::StringRecord;
use memchr::{memchr, memchr_iter};

use super::header::{self, Dialect, reader};
use super::rows::read_rows;
use super::text::{BYTES_PER_THREAD, any_piece, line_at};
use crate::error::Result;
use crate::reading::Reading;
use crate::table::{Builder, Header, Table, is_number};
use crate::threads;

pub(super) fn read(table: &mut Table, text: &str, reading: &Reading) -> Result<()> {
    let Dialect { delimiter, start } = header::find(text, reading)?;
    let header_line = line_at(text, start);
    let (text, mut cuts) = tidy_quotes(&text[start..], delimiter, header_line, reading)?;

    let (mut records, mut first) = (reader(&text, delimiter), StringRecord::new());
    records.read_record(&mut first).map_err(|error| reading.fault(error))?;
    let has_header = reading.options.header != Some(false);
    let body_start = if has_header { records.position().byte() as usize } else { 0 };
    let header = Header::new(column_names(&first, reading)?, "column");
    let (layout, first_layout) = table.layout(header, Some(delimiter), reading)?;

    cuts.retain(|cut| *cut > body_start);
    let cuts = [&[body_start], &cuts[..], &[text.len()]].concat();
    let (blocks, block) = (cuts.len() - 1, |block: usize| &text[cuts[block]..cuts[block + 1]]);
    let count_lines = |number| memchr_iter(b'\n', block(number).as_bytes()).count();
    let mut lines_above = vec![header_line + line_at(&text, body_start) - 2];
    for (number, lines) in threads::map(blocks - 1, count_lines).into_iter().enumerate() {
        lines_above.push(lines_above[number] + lines);
    }

    let read_block = |number: usize| {
        let mut builder = Builder::new((&layout, &first_layout), Some(delimiter), reading);
        read_rows(
            block(number),
            delimiter,
            lines_above[number],
            &layout.header,
            &mut builder,
            reading,
        )?;
        Ok(builder.take())
    };
    // Blank lines are no rows, and a row takes at least a byte for each cell.
    let rows = lines_above[blocks - 1] - lines_above[0];
    table.check_room(rows.min(text.len() / layout.header.names.len().max(1)))?;
    threads::in_order(blocks, read_block, |chunk| table.add(chunk))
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
/// that would swallow rows. Also gives the starts of some rows, at which threads can share the work.
fn tidy_quotes<'a>(
    text: &'a str,
    delimiter: u8,
    first_line: usize,
    reading: &Reading,
) -> Result<(Cow<'a, str>, Vec<usize>)> {
    let bytes = text.as_bytes();
    let line_end = |from: usize| Some(from + memchr(b'\n', bytes.get(from..)?)?);
    let (mut cuts, mut due) = (Vec::new(), line_end(BYTES_PER_THREAD));
    // A line feed ends a row unless it is quoted.
    let mut cut_before = |quoted: Range<usize>, dropped: usize| {
        while let Some(end) = due.filter(|end| *end < quoted.end) {
            cuts.extend((end < quoted.start).then(|| end + 1 - dropped));
            due = line_end(if end < quoted.start { end + BYTES_PER_THREAD } else { quoted.end });
        }
    };
    let has_quotes = any_piece(text, |_, piece| memchr(b'"', piece).is_some());
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
    let (mut tidied, mut copied) = (String::new(), 0);
    let mut quotes = memchr_iter(b'"', if has_quotes { bytes } else { &[] }).peekable();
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
        cut_before(open..close.unwrap_or(open), copied - tidied.len());
        if cell_start < open {
            tidied.push_str(&text[copied..cell_start]);
            copied = open;
        }
    }
    cut_before(bytes.len()..bytes.len(), copied - tidied.len());
    let text = if copied == 0 { text.into() } else { (tidied + &text[copied..]).into() };
    Ok((text, cuts))
}
