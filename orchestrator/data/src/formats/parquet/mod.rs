//! Parquet, with the images and class names that the Hugging Face Hub puts there.

mod fields;
mod places;

use std::sync::Arc;

use bytes::Bytes;
use itertools::chain;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};
use serde_json::Value;

use self::fields::{flatten, has_time, is_plain_text};
use self::places::Places;
use super::content;
use crate::error::{Result, without_panic};
use crate::limits;
use crate::reading::Reading;
use crate::table::{Cell, Record, Records, Table, fold, read_records};

type File = SerializedFileReader<Bytes>;

pub(super) fn read(table: &mut Table, reading: &Reading) -> Result<()> {
    reading.without_text("Parquet")?;
    let bytes = content::whole(reading.path, reading.progress)?;
    // The library also panics on types that it has no conversion for.
    without_panic(|| read_rows(table, bytes, reading))
        .unwrap_or_else(|cause| Err(reading.fault(format!("can't be read as Parquet: {cause}"))))
}

fn read_rows(table: &mut Table, bytes: Bytes, reading: &Reading) -> Result<()> {
    let damaged = |error| reading.fault(format!("is truncated or damaged: {error}"));
    let file = SerializedFileReader::new(bytes).map_err(damaged)?;
    let groups = file.metadata().row_groups();
    let claimed =
        groups.iter().fold(0_u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
    if claimed > limits::SAMPLES {
        return Err(
            reading.fault(format!("claims {claimed} rows; the limit is {}", limits::SAMPLES))
        );
    }
    let keys = chain!(&reading.options.image, &reading.options.mask);
    let images: Vec<_> = keys.filter_map(|key| Some((key, image_column(&file, key)?))).collect();
    if !images.is_empty() && content::is_gzip(&content::as_stored(reading.path)?) {
        return Err(reading.fault("is gzipped, so its images can't be read in place; unpack it"));
    }
    let leaves = Vec::from_iter(images.iter().map(|(_, column)| *column));
    let schema = without_images(&file, &leaves).map_err(damaged)?;
    let timed = schema.get_fields().iter().map(|column| Some(&**column).filter(|it| has_time(it)));
    let timed = Vec::from_iter(timed);
    let records = Records { count: Some(claimed as usize), are_typed: true, ..Records::default() };
    read_records(table, reading, records, || {
        let projection = (!images.is_empty()).then(|| schema.clone());
        let (mut rows, timed) = (file.get_row_iter(projection).map_err(damaged)?, &timed);
        let open = |(key, column)| Ok((key, Places::new(reading.path, file.metadata(), column)?));
        let images: Result<Vec<_>, _> = images.iter().copied().map(open).collect();
        let mut images = images.map_err(damaged)?;
        Ok(move |record: &mut Record| {
            let Some(row) = rows.next().transpose().map_err(damaged)? else { return Ok(false) };
            for ((name, field), kind) in row.get_column_iter().zip(timed) {
                let kind = kind.filter(|kind| reading.revision > 0 || kind.is_primitive());
                let is_image = |(key, _): &(&String, _)| fold(key) == fold(name);
                // A null in place of `{bytes, path}` would have the name that the image has.
                if !matches!(field, parquet::record::Field::Null) || !images.iter().any(is_image) {
                    record.in_key(name, |record| flatten(field, kind, reading.revision, record));
                }
            }
            for (key, places) in &mut images {
                let place = places.next().map_err(damaged)?;
                record.in_key(key, |record| record.push(Cell::Packed(&place)));
            }
            Ok(true)
        })
    })?;
    // A table that the first release could read keeps its labels as numbers.
    match reading.targets() {
        [target] if claimed > 0 && (!images.is_empty() || !reading.texts().is_empty()) => {
            table.declare_classes(class_names(&file, target), target, reading.path)
        }
        _ => Ok(()),
    }
}

fn is_binary(column: &ColumnDescPtr) -> bool {
    column.physical_type() == Physical::BYTE_ARRAY
        && column.converted_type() == ConvertedType::NONE
        && column.logical_type_ref().is_none()
        && column.max_rep_level() == 0
}

/// The number of the leaf that holds the images of that column, unless it names files.
fn image_column(file: &File, key: &str) -> Option<usize> {
    let columns = file.metadata().file_metadata().schema_descr().columns();
    let is_it = |column: &ColumnDescPtr| {
        let name = fold(&column.path().string());
        is_binary(column) && (name == fold(key) || name == fold(key) + ".bytes")
    };
    let column = columns.iter().position(is_it)?;
    // Some writers don't mark their text as such.
    let may_be_names = columns[column].name() != "bytes";
    let first = may_be_names.then(|| places::first_value(file, column)).flatten();
    first.is_none_or(|value| !is_plain_text(&value)).then_some(column)
}

/// The schema without those leaves and, beside them, any other `bytes`, which are slow to read.
fn without_images(file: &File, images: &[usize]) -> Result<Type, ParquetError> {
    fn kept(kind: &TypePtr, is_dropped: &dyn Fn(&TypePtr) -> bool) -> Option<TypePtr> {
        let Type::GroupType { basic_info, fields } = &**kind else {
            return (!is_dropped(kind)).then(|| Arc::clone(kind));
        };
        let fields = Vec::from_iter(fields.iter().filter_map(|field| kept(field, is_dropped)));
        let basic_info = basic_info.clone();
        (!fields.is_empty()).then(|| Arc::new(Type::GroupType { basic_info, fields }))
    }
    let schema = file.metadata().file_metadata().schema_descr();
    let is_bulk = |column: &ColumnDescPtr| is_binary(column) && column.name() == "bytes";
    let columns = schema.columns().iter().enumerate().filter(|_| !images.is_empty());
    let dropped = columns.filter(|(at, column)| images.contains(at) || is_bulk(column));
    let dropped = Vec::from_iter(dropped.map(|(_, column)| column.self_type_ptr()));
    let is_dropped = |kind: &TypePtr| dropped.iter().any(|each| Arc::ptr_eq(each, kind));
    let fields = schema.root_schema().get_fields().iter().filter_map(|it| kept(it, &is_dropped));
    Type::group_type_builder(schema.name()).with_fields(fields.collect()).build()
}

/// Those of a `ClassLabel` in the metadata that `datasets` writes.
fn class_names(file: &File, column: &str) -> Option<Vec<String>> {
    let entries = file.metadata().file_metadata().key_value_metadata()?;
    let text = entries.iter().find(|entry| entry.key == "huggingface")?.value.as_ref()?;
    let metadata: Value = serde_json::from_str(text).ok()?;
    let mut features = metadata["info"]["features"].as_object()?.iter();
    let (_, feature) = features.find(|(name, _)| fold(name) == fold(column))?;
    serde_json::from_value(feature["names"].clone()).ok()
}
