//! One JSON object a sample. Arrays keep their own shapes, and what isn't finite is `null`.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use super::table::{Scalar, Table};

pub fn write(table: &Table, file: &File) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    table.for_each_row(|cells| {
        let present = table.headings.iter().zip(cells).filter_map(|(a, b)| Some((a, b.as_ref()?)));
        for (number, (heading, cell)) in present.enumerate() {
            out.write_all(if number == 0 { b"{" } else { b"," })?;
            serde_json::to_writer(&mut out, &heading.name)?;
            out.write_all(b":")?;
            let (shape, values) = (table.shape(heading, &cell.shape), table.scalars(heading, cell));
            match table.names_within(&heading.name) {
                Some(keys) => by_key(&mut out, keys, &shape[1..], &values)?,
                None => nest(&mut out, shape, &values)?,
            }
        }
        out.write_all(b"}\n")
    })?;
    out.flush()
}

/// `shape` is that of each key's values.
fn by_key(
    out: &mut impl Write,
    keys: &[String],
    shape: &[usize],
    values: &[Scalar],
) -> io::Result<()> {
    let width: usize = shape.iter().product();
    out.write_all(b"{")?;
    for (index, key) in keys.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        serde_json::to_writer(&mut *out, key)?;
        out.write_all(b":")?;
        nest(out, shape, &values[index * width..][..width])?;
    }
    out.write_all(b"}")
}

fn nest(out: &mut impl Write, shape: &[usize], values: &[Scalar]) -> io::Result<()> {
    let Some((&count, inner)) = shape.split_first() else {
        return Ok(serde_json::to_writer(out, &values.first())?);
    };
    let width: usize = inner.iter().product();
    out.write_all(b"[")?;
    for index in 0..count {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        nest(out, inner, &values[index * width..][..width])?;
    }
    out.write_all(b"]")
}
