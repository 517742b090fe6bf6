//! Finding a delimited file's delimiter and header.

use std::cmp::Reverse;
use std::collections::HashSet;

use csv::{Reader, ReaderBuilder, StringRecord};
use itertools::{Itertools, chain};

use crate::error::{Result, quoted};
use crate::reading::Reading;
use crate::table::{fold, is_number};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows that aren't blank are looked at.
const ROWS_SEARCHED: usize = 100;

pub(super) struct Dialect {
    pub delimiter: u8,
    /// Where the header, or without one the first row, starts in the text.
    pub start: usize,
}

pub(super) fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(1 << 16);
    builder.from_reader(text.as_bytes())
}

fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|cell| cell.trim().is_empty())
}

/// `""` alone on a line, which is how a table of one column writes a missing value. An empty
/// line gives no record.
fn is_one_empty_cell(record: &StringRecord) -> bool {
    record.len() == 1 && record[0].is_empty()
}

/// What makes a row a likely header, the weightiest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    /// How many of the columns that the experiment names are in it.
    named: usize,
    /// It is as wide as most rows, mostly filled, and not a row of data.
    fits: bool,
    earliness: Reverse<usize>,
    width: usize,
}

pub(super) fn find(text: &str, reading: &Reading) -> Result<Dialect> {
    let options = reading.options;
    let skipped = text.split_inclusive('\n').take(options.skip_rows.unwrap_or(0) as usize);
    let mut top: usize = skipped.map(str::len).sum();
    let mut delimiter = options.delimiter.map(|delimiter| delimiter as u8);
    // Excel's way to name the delimiter.
    let first_line = text[top..].split_inclusive('\n').next().unwrap_or_default();
    if let [b's', b'e', b'p', b'=', named] =
        first_line.trim_end_matches(['\r', '\n']).trim_matches('"').as_bytes()
    {
        (top, delimiter) = (top + first_line.len(), delimiter.or(Some(*named)));
    }
    let delimiters = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    // Of equals the last wins, and that should be the comma.
    let candidates = delimiters.iter().rev().filter_map(|&delimiter| {
        let (likeness, start) = best_row(&text[top..], delimiter, reading)?;
        Some((likeness, Dialect { delimiter, start: top + start }))
    });
    let (_, dialect) =
        candidates.max_by_key(|candidate| candidate.0).ok_or_else(|| reading.fault("is empty"))?;
    let is_filler = |c: char| c.is_whitespace() || c == char::from(dialect.delimiter);
    let above = text[top..dialect.start].lines().map(|line| line.trim_matches(is_filler));
    let above: Vec<_> = above.filter(|line| !line.is_empty()).collect();
    if let Some(first) = above.first() {
        reading.note(format!(
            "skipped {} line(s) above the header, starting with {}",
            above.len(),
            quoted(first)
        ));
    }
    Ok(dialect)
}

fn best_row(text: &str, delimiter: u8, reading: &Reading) -> Option<(Likeness, usize)> {
    let records = reader(text, delimiter).into_records().map_while(|record| record.ok());
    let may_be_first_sample =
        |record: &StringRecord| reading.options.header == Some(false) && is_one_empty_cell(record);
    let rows = records.filter(|record| !is_blank(record) || may_be_first_sample(record));
    let rows: Vec<_> = rows.take(ROWS_SEARCHED).collect();
    let widths = rows.iter().map(StringRecord::len).counts();
    let (_, usual_width) = widths.into_iter().map(|(width, rows)| (rows, width)).max()?;
    let options = reading.options;
    let listed = chain!(&options.features, &options.categorical).flat_map(|names| names.as_slice());
    let named =
        chain!(reading.targets(), &options.id, &options.image, listed, reading.trained_numbers());
    // A name such as "0" would be found in any row of data.
    let named: HashSet<_> = named.filter(|name| !is_number(name)).map(|name| fold(name)).collect();
    let is_placed = options.skip_rows.is_some() || options.header == Some(false);
    let mut data_has_begun = false;
    let mut best = None;
    for row in rows.iter().take(if is_placed { 1 } else { ROWS_SEARCHED }) {
        let cells =
            || row.iter().map(|cell| cell.trim().trim_matches('"')).filter(|cell| !cell.is_empty());
        let start = row.position().map_or(0, |position| position.byte() as usize);
        let is_full =
            row.len() == usual_width && usual_width > 1 && cells().count() * 2 > usual_width;
        let likeness = Likeness {
            named: cells().map(fold).filter(|cell| named.contains(cell)).unique().count(),
            fits: is_full && !data_has_begun && (best.is_none() || !cells().any(is_number)),
            earliness: Reverse(start),
            width: row.len(),
        };
        best = best.max(Some((likeness, start)));
        // A header below rows of numbers would make a title of samples. One such row may be a date.
        if is_full && cells().filter(|cell| is_number(cell)).count() * 2 >= usual_width {
            if data_has_begun {
                break;
            }
            data_has_begun = true;
        }
    }
    best
}
