//! Splitting the rows of a delimited file into cells.

use csv::StringRecord;
use memchr::memchr2;

use super::header::reader;
use crate::error::{Result, quoted};
use crate::reading::Reading;
use crate::table::{Builder, Cell, Header, leading_number, short_numbers};

/// `text` is whole rows, below `lines_above` lines of the file.
pub(super) fn read_rows(
    text: &str,
    delimiter: u8,
    mut lines_above: usize,
    header: &Header,
    builder: &mut Builder,
    reading: &Reading,
) -> Result<()> {
    let widths = Widths::of(header);
    let take = |builder: &mut Builder, line: usize, cells: &[Cell]| {
        builder.push(Some(line), |column| cells.get(column).copied().unwrap_or(Cell::Empty))
    };
    let (mut splitter, mut text) = (Splitter::new(delimiter, builder.numeric_columns()), text);
    while !text.is_empty() {
        let Some((cells, length)) = splitter.first_line(text, builder.decimal_mark()) else {
            break;
        };
        match widths.judge(cells) {
            _ if text.starts_with(['\r', '\n']) => {}
            Row::Sample => take(builder, lines_above + 1, cells)?,
            Row::Blank => {}
            // The message quotes a cell as it is written.
            Row::Ragged => break,
        }
        (text, lines_above) = (&text[length..], lines_above + 1);
    }

    let (mut records, mut record) = (reader(text, delimiter), StringRecord::new());
    while records.read_record(&mut record).map_err(|error| reading.fault(error))? {
        // The reader's position is from before the line ends that it skips.
        let (start, line) =
            record.position().map_or((0, 0), |at| (at.byte() as usize, at.line() as usize));
        let line_ends =
            text.as_bytes()[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
        let line = lines_above + line + line_ends.filter(|&&byte| byte == b'\n').count();
        let cells = Vec::from_iter(record.iter().map(Cell::Text));
        match widths.judge(&cells) {
            Row::Sample => take(builder, line, &cells)?,
            Row::Blank => {}
            Row::Ragged => {
                let (count, first, width) = (cells.len(), quoted(&cells[0].text()), widths.named);
                return Err(reading.fault(format!(
                    "row {line} has {count} cell(s), starting with {first}, but the header has \
                     {width}"
                )));
            }
        }
    }
    Ok(())
}

enum Row {
    Sample,
    Blank,
    Ragged,
}

/// A delimiter may trail on the header, on the rows, or on both.
struct Widths {
    named: usize,
    all: usize,
}

impl Widths {
    fn of(header: &Header) -> Self {
        let last = header.names.iter().rposition(|name| !name.is_empty());
        Self { named: last.map_or(0, |last| last + 1), all: header.names.len() }
    }

    #[inline]
    fn judge(&self, cells: &[Cell]) -> Row {
        let is_spare = |cell: &Cell| matches!(cell, Cell::Text(text) if text.trim().is_empty());
        // `""` alone on a line is how a table of one column writes a missing value.
        let is_missing_value = self.all == 1 && matches!(cells, [Cell::Text("")]);
        if cells.iter().all(is_spare) && !is_missing_value {
            Row::Blank
        } else if cells.len() < self.named || !cells.iter().skip(self.all).all(is_spare) {
            Row::Ragged
        } else {
            Row::Sample
        }
    }
}

/// Borrows cells where they lie, and reads most numbers as it passes them. With the `csv` crate
/// alone, a table takes twice as long to load, or longer.
struct Splitter<'a> {
    delimiter: u8,
    /// By column: how many numeric columns follow one another from there.
    numbers_ahead: Vec<usize>,
    /// As many as the header has, or the longest row so far.
    cells: Vec<Cell<'a>>,
}

impl<'a> Splitter<'a> {
    /// Stands for an unknown decimal mark: UTF-8 never has it.
    const NO_MARK: u8 = 0xFF;

    fn new(delimiter: u8, is_numeric: Vec<bool>) -> Self {
        let is_part_of_numbers = delimiter.is_ascii_alphanumeric() || b"+-".contains(&delimiter);
        let mut numbers_ahead = vec![0; is_numeric.len() + 1];
        for column in (0..is_numeric.len()).rev() {
            if is_numeric[column] && !is_part_of_numbers {
                numbers_ahead[column] = numbers_ahead[column + 1] + 1;
            }
        }
        Self { delimiter, numbers_ahead, cells: vec![Cell::Empty; is_numeric.len()] }
    }

    /// Its cells and its length. Nothing if a cell needs the full parser: one that spans lines, or
    /// has more quotes than those around it.
    fn first_line(&mut self, text: &'a str, mark: Option<u8>) -> Option<(&[Cell<'a>], usize)> {
        let (bytes, delimiter) = (text.as_bytes(), self.delimiter);
        let mark = mark.filter(|mark| *mark != delimiter).unwrap_or(Self::NO_MARK);
        let (mut column, mut start, mut are_short) = (0, 0, true);
        loop {
            let mut numbers = self.numbers_ahead.get(column).copied().unwrap_or(0);
            if are_short && numbers > 0 {
                let out = &mut self.cells[column..column + numbers];
                let (count, length) = short_numbers(&bytes[start..], delimiter, mark, out);
                (column, start, numbers) = (column + count, start + length, numbers - count);
                are_short = count > 0;
            }
            let (cell, length) = self.cell(text, start, (numbers > 0).then_some(mark))?;
            match self.cells.get_mut(column) {
                Some(place) => *place = cell,
                None => self.cells.push(cell),
            }
            (column, start) = (column + 1, start + length);
            let line_end = match bytes[start..] {
                [next, ..] if next == delimiter => {
                    start += 1;
                    continue;
                }
                [] => 0,
                [b'\n', ..] => 1,
                [b'\r', b'\n', ..] => 2,
                _ => return None,
            };
            return Some((&self.cells[..column], start + line_end));
        }
    }

    /// The cell at `start` and its length. With a decimal `mark`, it may be read as a number.
    #[inline]
    fn cell(&self, text: &'a str, start: usize, mark: Option<u8>) -> Option<(Cell<'a>, usize)> {
        let ends_cell = |byte: &u8| (*byte == self.delimiter) | (*byte == b'\n') | (*byte == b'\r');
        let rest = &text.as_bytes()[start..];
        if let Some(mark) = mark
            && let Some((value, length)) = leading_number(rest, mark)
            && rest.get(length).is_some_and(ends_cell)
        {
            return Some((Cell::Float(value), length));
        }
        if let [b'"', quoted @ ..] = rest {
            let length = memchr2(b'"', b'\n', quoted).filter(|end| quoted[*end] == b'"')?;
            return Some((Cell::Text(&text[start + 1..][..length]), length + 2));
        }
        let length = rest.iter().position(ends_cell).unwrap_or(rest.len());
        Some((Cell::Text(&text[start..start + length]), length))
    }
}
