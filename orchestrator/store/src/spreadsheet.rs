//! CSV for people to open in a spreadsheet, where text must stay text.

use std::io::{self, Write};

/// A spreadsheet takes text that starts with one of these for a formula, quoted or not.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Numbers, -1 included, are written bare. All else is quoted, for the spreadsheets that cut at `;`
/// too, and an apostrophe makes them show what starts like a formula as it is.
pub fn write_row(
    out: &mut impl Write,
    cells: impl IntoIterator<Item = impl AsRef<str>>,
) -> io::Result<()> {
    for (index, cell) in cells.into_iter().enumerate() {
        let (comma, text) = (if index == 0 { "" } else { "," }, cell.as_ref());
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            write!(out, "{comma}{text}")?;
        } else {
            let apostrophe = if is_formula(text) { "'" } else { "" };
            write!(out, "{comma}\"{apostrophe}{}\"", text.replace('"', "\"\""))?;
        }
    }
    writeln!(out)
}

fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    start.starts_with(FORMULA_STARTS) || text.starts_with(['\t', '\r', '\n'])
}
