//! One line a sample and one column a value, named as the readers name a list's and an
//! object's: `output[0]` and `probabilities.cat`.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use orchestrator_store::spreadsheet::write_row;

use super::table::{Heading, Scalar, Table, place_in};

pub fn write(table: &Table, file: &File) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    let shapes: Vec<_> = table.headings.iter().map(|each| table.shape(each, &each.shape)).collect();
    let names = table.headings.iter().zip(&shapes).flat_map(|(Heading { name, .. }, shape)| {
        let of_key = |key| names(&format!("{name}.{key}"), &shape[1..]);
        match table.names_within(name) {
            Some(keys) => keys.iter().flat_map(of_key).collect(),
            None => names(name, shape),
        }
    });
    write_row(&mut out, names)?;
    table.for_each_row(|cells| {
        let mut row = Vec::new();
        for ((heading, cell), shape) in table.headings.iter().zip(cells).zip(&shapes) {
            let mut texts = vec![String::new(); shape.iter().product()];
            if let Some(cell) = cell {
                for (number, value) in table.scalars(heading, cell).iter().enumerate() {
                    texts[place_in(shape, table.shape(heading, &cell.shape), number)] =
                        text_of(value);
                }
            }
            row.append(&mut texts);
        }
        write_row(&mut out, row)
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
        Scalar::Text(text) => text.to_string(),
    }
}
