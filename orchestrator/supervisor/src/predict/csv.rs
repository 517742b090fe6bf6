//! One line a sample and one column a value, named as the readers name a list's: `output[0]`.

use std::fs::File;
use std::io;

use csv::{QuoteStyle, WriterBuilder};

use super::table::{Scalar, Table, place_in};

/// A spreadsheet takes text that starts with one of these for a formula, quoted or not.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn write(table: &Table, file: &File) -> io::Result<()> {
    // Quoted, text stays in one piece where a spreadsheet cuts at `;` too.
    let mut out = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(file);
    let shapes: Vec<_> = table.headings.iter().map(|each| table.shape(each, &each.shape)).collect();
    let names =
        table.headings.iter().zip(&shapes).flat_map(|(each, shape)| names(&each.name, shape));
    out.write_record(names.map(|name| inert(&name)))?;
    table.for_each_row(|cells| {
        for ((heading, cell), shape) in table.headings.iter().zip(cells).zip(&shapes) {
            let mut texts = vec![String::new(); shape.iter().product()];
            if let Some(cell) = cell {
                for (number, value) in table.scalars(heading, cell).iter().enumerate() {
                    texts[place_in(shape, table.shape(heading, &cell.shape), number)] =
                        text_of(value);
                }
            }
            texts.iter().try_for_each(|text| out.write_field(text))?;
        }
        Ok(out.write_record(None::<&[u8]>)?)
    })?;
    out.flush()
}

fn names(name: &str, shape: &[usize]) -> Vec<String> {
    let Some((&count, inner)) = shape.split_first() else { return vec![name.to_owned()] };
    (0..count).flat_map(|index| names(&format!("{name}[{index}]"), inner)).collect()
}

fn text_of(value: &Scalar) -> String {
    match value {
        Scalar::Whole(number) => number.to_string(),
        Scalar::Single(number) if number.is_finite() => format!("{number:?}"),
        Scalar::Double(number) if number.is_finite() => format!("{number:?}"),
        Scalar::Single(_) | Scalar::Double(_) => String::new(),
        Scalar::Text(text) => inert(text),
    }
}

/// An apostrophe makes a spreadsheet show the rest as it is. A number such as -1 needs none.
fn inert(text: &str) -> String {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_formula = start.starts_with(FORMULA_STARTS) || text.starts_with(['\t', '\r', '\n']);
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{text}") } else { text.to_owned() }
}
