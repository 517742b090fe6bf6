//! One tensor a field, its first dimension counting the samples, padded with zeros to the largest.
//! Text is its UTF-8 bytes, and a class its number.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use orchestrator_vocabulary::DType;
use serde_json::json;

use super::table::{PROBABILITIES, Table, place_in};

/// How much of a tensor is collected before it is written.
const PIECE: usize = 1 << 20;

/// A tensor being written.
struct Region {
    at: u64,
    pending: Vec<u8>,
}

/// The crate's own writer needs every tensor in memory.
pub fn write(table: &Table, file: &File) -> io::Result<()> {
    let mut header = json!({ "__metadata__": { "classes": json!(table.classes).to_string() } });
    if let Some(names) = table.names_within(PROBABILITIES) {
        header["__metadata__"][PROBABILITIES] = json!(names).to_string().into();
    }
    // Widest first keeps every tensor aligned in the file.
    let mut by_width: Vec<_> = table.headings.iter().enumerate().collect();
    by_width.sort_by_key(|(_, heading)| Reverse(stored_as(heading.dtype).1));
    let (mut starts, mut end) = (vec![0; by_width.len()], 0);
    for (number, heading) in by_width {
        let (dtype, width) = stored_as(heading.dtype);
        let shape = [&[table.samples], &heading.shape[..]].concat();
        starts[number] = end;
        end += shape.iter().product::<usize>() * width;
        header[&heading.name] =
            json!({ "dtype": dtype, "shape": shape, "data_offsets": [starts[number], end] });
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let header = [&(header.len() as u64).to_le_bytes(), &header[..]].concat();
    file.write_all_at(&header, 0)?;

    let region = |start| Region { at: (header.len() + start) as u64, pending: Vec::new() };
    let mut regions: Vec<_> = starts.into_iter().map(region).collect();
    table.for_each_row(|cells| {
        for ((heading, cell), region) in table.headings.iter().zip(cells).zip(&mut regions) {
            let (start, width) = (region.pending.len(), stored_as(heading.dtype).1);
            region.pending.resize(start + heading.shape.iter().product::<usize>() * width, 0);
            if let Some(cell) = cell.as_ref().filter(|cell| !cell.bytes.is_empty()) {
                let line = cell.shape.last().copied().unwrap_or(1);
                for (number, bytes) in cell.bytes.chunks(line * width).enumerate() {
                    let place =
                        start + place_in(&heading.shape, &cell.shape, number * line) * width;
                    region.pending[place..][..bytes.len()].copy_from_slice(bytes);
                }
            }
            if region.pending.len() >= PIECE {
                region.flush(file)?;
            }
        }
        Ok(())
    })?;
    regions.iter_mut().try_for_each(|region| region.flush(file))
}

impl Region {
    fn flush(&mut self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.pending, self.at)?;
        self.at += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

/// The format's name for it, and a value's bytes.
fn stored_as(dtype: DType) -> (&'static str, usize) {
    match dtype {
        DType::Bool => ("BOOL", 1),
        DType::I8 => ("I8", 1),
        DType::I16 => ("I16", 2),
        DType::I32 => ("I32", 4),
        DType::I64 => ("I64", 8),
        DType::F16 => ("F16", 2),
        DType::Bf16 => ("BF16", 2),
        DType::F32 => ("F32", 4),
        DType::F64 => ("F64", 8),
        // Bytes, and text as its bytes.
        _ => ("U8", 1),
    }
}
