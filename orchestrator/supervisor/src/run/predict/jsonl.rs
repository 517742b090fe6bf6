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
            nest(&mut out, table.shape(heading, &cell.shape), &table.scalars(heading, cell))?;
        }
        out.write_all(b"}\n")
    })?;
    out.flush()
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
