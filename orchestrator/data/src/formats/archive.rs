//! NPZ and safetensors: named arrays, which keys pick as they pick a table's columns.

use std::io::Cursor;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use safetensors::{Dtype, SafeTensors};
use zip::{CompressionMethod, ZipArchive};

use super::array::Array;
use super::{Format, content, npy, samples};
use crate::buffer::Spool;
use crate::error::{Result, quoted, quoted_list};
use crate::limits::{self, BYTES_IN_MEMORY, GIB};
use crate::reading::Reading;
use crate::source::{Interner, Kind, Numbers, Origin, Source, Stored};
use crate::table::{Builder, Header, Layout, Plan, Table, assemble};

/// One file's arrays: their names, and what opens the one with a number. Those that no key picks are
/// never opened.
type Listed<'a> = (Vec<String>, Box<dyn Fn(usize) -> Result<Array, String> + 'a>);

struct Entry {
    range: Range<usize>,
    method: CompressionMethod,
    size: u64,
    checksum: u32,
}

fn list_npz<'a>(bytes: Bytes, reading: &'a Reading) -> Result<Listed<'a>> {
    let list = || -> zip::result::ZipResult<_> {
        let mut zip = ZipArchive::new(Cursor::new(&bytes[..]))?;
        let mut entries = Vec::new();
        for number in 0..zip.len() {
            let file = zip.by_index_raw(number)?;
            if let Some((name, start)) = file.name()?.strip_suffix(".npy").zip(file.data_start()) {
                let range = start as usize..start.saturating_add(file.compressed_size()) as usize;
                let (method, size, checksum) = (file.compression(), file.size(), file.crc32());
                entries.push((name.to_owned(), Entry { range, method, size, checksum }));
            }
        }
        Ok(entries)
    };
    let entries =
        list().map_err(|error| reading.fault(format!("is truncated or damaged: {error}")))?;
    if entries.is_empty() {
        return Err(
            reading.fault("is a zip file without NPY arrays; unpack it, or save a workbook as CSV")
        );
    }
    let names = entries.iter().map(|entry| entry.0.clone()).collect();
    let open = move |number: usize| {
        let (name, entry) = &entries[number];
        let packed = bytes.get(entry.range.clone()).ok_or("is truncated")?;
        if entry.method == CompressionMethod::STORE {
            return npy::open(&bytes.slice_ref(packed), name);
        }
        if entry.method != CompressionMethod::DEFLATE || entry.size > BYTES_IN_MEMORY {
            return Err(format!(
                "only deflated arrays of up to {GIB} GiB are unpacked; save it with `numpy.savez`"
            ));
        }
        let stream =
            || CrcReader::new(std::io::Read::take(DeflateDecoder::new(packed), entry.size));
        let (unpacked, stream) = content::unpack(stream, reading.progress)
            .map_err(|error| format!("is damaged, or can't be unpacked: {error}"))?;
        if stream.crc().sum() != entry.checksum {
            return Err("is damaged: its checksum is wrong".into());
        }
        npy::open(&unpacked, name)
    };
    Ok((names, Box::new(open)))
}

fn list_safetensors<'a>(bytes: Bytes, reading: &Reading) -> Result<Listed<'a>> {
    let (header_len, metadata) = SafeTensors::read_metadata(&bytes).map_err(|error| {
        reading.fault(format!("is truncated, damaged or not safetensors: {error}"))
    })?;
    let mut tensors: Vec<_> =
        metadata.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let names = tensors.iter().map(|tensor| tensor.0.clone()).collect();
    let open = move |number: usize| {
        let (name, tensor) = &tensors[number];
        let kind = match tensor.dtype {
            Dtype::BOOL => Kind::Bool,
            Dtype::U8 => Kind::U8,
            Dtype::U16 => Kind::U16,
            Dtype::U32 => Kind::U32,
            Dtype::U64 => Kind::U64,
            Dtype::I8 => Kind::I8,
            Dtype::I16 => Kind::I16,
            Dtype::I32 => Kind::I32,
            Dtype::I64 => Kind::I64,
            Dtype::F16 => Kind::F16,
            Dtype::BF16 => Kind::Bf16,
            Dtype::F32 => Kind::F32,
            Dtype::F64 => Kind::F64,
            other => return Err(format!("values of type {other:?} aren't read")),
        };
        let shape = tensor.shape.iter().map(|&size| size as u64).collect();
        let stored = Stored { kind, big_endian: false, column_major: false, shape };
        let (base, (start, end)) = (size_of::<u64>() + header_len, tensor.data_offsets);
        Numbers::view(bytes.slice(base + start..base + end), &stored, name).map(Array::Numbers)
    };
    Ok((names, Box::new(open)))
}

/// The arrays that the plan uses, by their numbers, and their length.
fn open_used(
    Layout { header, plan, .. }: &Layout,
    open: &dyn Fn(usize) -> Result<Array, String>,
    reading: &Reading,
) -> Result<(Vec<Option<Array>>, usize)> {
    let mut arrays: Vec<Option<Array>> = header.names.iter().map(|_| None).collect();
    let mut first = None;
    for number in plan.used() {
        let name = quoted(&header.names[number]);
        let array =
            open(number).map_err(|fault| reading.fault(format!("array {name}: {fault}")))?;
        let (other, len) = first.get_or_insert((name.clone(), array.len()));
        if array.len() != *len {
            let message = format!(
                "{name} has {} samples, but {other} has {len}; pick arrays with `features`",
                array.len()
            );
            return Err(reading.fault(message));
        }
        let is_single = array.shape().iter().product::<usize>() == 1;
        if !is_single && [plan.id, plan.group].contains(&Some(number)) {
            return Err(reading
                .fault(format!("{name} must have one value a sample, not {:?}", array.shape())));
        }
        arrays[number] = Some(array);
    }
    Ok((arrays, first.map_or(0, |(_, len)| len)))
}

/// The first file's layout, each of its arrays joined with those of the other files, and each file's length.
fn join(files: &[PathBuf], reading: &Reading) -> Result<(Layout, Vec<Option<Array>>, Vec<usize>)> {
    let (mut parts, mut lengths) = (Vec::<(Layout, _)>::new(), Vec::new());
    for path in files {
        let (part, bytes) = (&reading.of_part(path), content::whole(path, reading.progress)?);
        let (names, open) =
            match Format::among(&[Format::Npz, Format::Safetensors], path, &files[0])? {
                Format::Npz => list_npz(bytes, part)?,
                _ => list_safetensors(bytes, part)?,
            };
        let header = Header::new(names, "array");
        let layout = match parts.first() {
            Some((first, _)) => first.of_part(path, header)?,
            None => Layout { path: path.clone(), plan: Plan::of_arrays(&header, part)?, header },
        };
        let (arrays, len) = open_used(&layout, &open, part)?;
        parts.push((layout, arrays));
        lengths.push(len);
    }
    let mut joined = Vec::from_iter(parts[0].1.iter().map(|_| None));
    for number in parts[0].0.plan.used() {
        let name = parts[0].0.header.names[number].clone();
        let each = parts.iter_mut().filter_map(|(layout, arrays)| {
            Some((&*layout.path, arrays[layout.header.find(&name).ok()?[0]].take()?))
        });
        joined[number] = Some(Array::join(&name, each.collect())?);
    }
    Ok((parts.swap_remove(0).0, joined, lengths))
}

pub(super) fn read(files: &[PathBuf], reading: &Reading) -> Result<Source> {
    reading.without_text("an archive of arrays")?;
    let (Layout { header, plan, .. }, mut arrays, lengths) = join(files, reading)?;
    let had_columns = reading.trained_numbers().len() > 1;
    let is_one_array = plan.categorical.is_empty()
        && plan.texts.is_empty()
        && plan.targets.len() <= 1
        && !had_columns;
    let (&[inputs], true) = (&plan.numbers[..], is_one_array) else {
        return as_table(&header, &arrays, (files, &lengths), reading);
    };
    let name = |number: usize| &header.names[number][..];
    let texts = |number: usize| arrays[number].iter().flat_map(Array::texts);
    let ids = plan.id.map(|number| texts(number).collect());
    let groups = plan.group.map(|number| Interner::plain(name(number), texts(number)));
    let targets =
        plan.targets.first().and_then(|&number| Some((name(number), arrays[number].take()?)));
    let inputs =
        arrays[inputs].take().ok_or_else(|| reading.fault("the target is also the input"))?;
    let origin = Origin::new(reading.path, files, lengths.into_iter());
    let source = Source { ids, groups, ..samples::source(origin, inputs, targets, reading)? };
    if let (Some(ids), Some(number)) = (&source.ids, plan.id) {
        source.origin.check_ids(ids, name(number))?;
    }
    Ok(source)
}

/// Several arrays side by side are a table, and are copied into memory as one.
fn as_table(
    header: &Header,
    arrays: &[Option<Array>],
    (files, lengths): (&[PathBuf], &[usize]),
    reading: &Reading,
) -> Result<Source> {
    let (mut names, mut columns) = (Vec::new(), Vec::new());
    for (name, array) in header.names.iter().zip(arrays) {
        let Some(array) = array else { continue };
        match *array.shape() {
            [] | [1] => names.push(name.clone()),
            [width] if width <= limits::COLUMNS => {
                names.extend((0..width).map(|index| format!("{name}[{index}]")))
            }
            _ => {
                let all = quoted_list(&header.names);
                let message = format!(
                    "{} can't be joined with other arrays; of {all}, name one as `features` and \
                     one as `target`",
                    quoted(name)
                );
                return Err(reading.fault(message).with_key("features"));
            }
        }
        columns.extend((0..array.shape().iter().product()).map(|index| (array, index)));
    }
    let mut spool = Spool::in_memory();
    let (mut table, mut rows) = (Table::new(&mut spool, reading), 0..);
    let (layout, _) = table.layout(Header::new(names, "array"), None, reading)?;
    for (file, length) in files.iter().zip(lengths) {
        let part = reading.of_part(file);
        let mut builder = Builder::new((&layout, &layout), None, &part);
        table.begin_part();
        table.check_room(*length)?;
        for row in rows.by_ref().take(*length) {
            builder.push(None, |column| columns[column].0.cell(row, columns[column].1))?;
        }
        table.add(builder.take())?;
    }
    assemble(&table.finish(files)?, files, reading)
}
