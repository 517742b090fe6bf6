//! Parquet.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use crate::error::Result;
use crate::limits;
use crate::reading::Reading;
use crate::source::Source;
use crate::table::{Cell, Record, read_records};

pub(super) fn read(bytes: &Bytes, reading: &Reading) -> Result<Source> {
    // The library panics on some damaged pages, and on types that it has no conversion for.
    catch_unwind(AssertUnwindSafe(|| read_rows(bytes, reading))).unwrap_or_else(|panic| {
        let cause = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(reading
            .fault(format!("can't be read as Parquet: {}", cause.unwrap_or("it is damaged"))))
    })
}

fn read_rows(bytes: &Bytes, reading: &Reading) -> Result<Source> {
    let damaged = |error| reading.fault(format!("is truncated or damaged: {error}"));
    let file = SerializedFileReader::new(bytes.clone()).map_err(damaged)?;
    let groups = file.metadata().row_groups();
    let claimed =
        groups.iter().fold(0_u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
    if claimed > limits::SAMPLES {
        return Err(
            reading.fault(format!("claims {claimed} rows; the limit is {}", limits::SAMPLES))
        );
    }
    let columns = file.metadata().file_metadata().schema().get_fields().iter();
    let timed: Vec<_> =
        columns.map(|column| Some(&**column).filter(|kind| has_time(kind))).collect();
    read_records(reading, Some(claimed as usize), || {
        let (mut rows, timed) = (file.get_row_iter(None).map_err(damaged)?, &timed);
        Ok(move |record: &mut Record| {
            let Some(row) = rows.next().transpose().map_err(damaged)? else { return Ok(false) };
            for ((name, field), kind) in row.get_column_iter().zip(timed) {
                let kind = kind.filter(|kind| reading.revision > 0 || kind.is_primitive());
                record.in_key(name, |record| flatten(field, kind, reading.revision, record));
            }
            Ok(true)
        })
    })
}

/// Nanosecond times, which pandas writes, come as bare integers and would pass for features.
fn has_time(kind: &Type) -> bool {
    match kind.get_basic_info().logical_type_ref() {
        Some(LogicalType::Timestamp { .. } | LogicalType::Time { .. }) => true,
        _ => kind.is_group() && kind.get_fields().iter().any(|inner| has_time(inner)),
    }
}

/// The type of a struct's field. Lists wrap their items in groups that rows don't show.
fn field_type<'a>(kind: &'a Type, name: &str) -> Option<&'a Type> {
    match kind.is_group().then(|| kind.get_fields())? {
        [only] => field_type(only, name).or((only.name() == name).then_some(only)),
        fields => fields.iter().map(|field| &**field).find(|field| field.name() == name),
    }
}

/// In hexadecimal, unless they are plainly text.
fn spell(bytes: &[u8], revision: u32) -> Cow<'_, str> {
    match (str::from_utf8(bytes), revision) {
        (text, 0) => text.unwrap_or("(binary data)").into(),
        (Ok(text), _) if !text.contains(char::is_control) => text.into(),
        _ => hex::encode(bytes).into(),
    }
}

/// `timed` is the field's type, if it has a time anywhere in it.
fn flatten(field: &Field, timed: Option<&Type>, revision: u32, record: &mut Record) {
    match field {
        Field::Long(time) if timed.is_some() => record.push(Cell::Text(&format!("{time} ns"))),
        Field::Null => record.push(Cell::Empty),
        Field::Bool(value) => record.push(Cell::truth(*value)),
        Field::Byte(value) => record.push(Cell::Integer((*value).into())),
        Field::Short(value) => record.push(Cell::Integer((*value).into())),
        Field::Int(value) => record.push(Cell::Integer((*value).into())),
        Field::Long(value) => record.push(Cell::Integer((*value).into())),
        Field::UByte(value) => record.push(Cell::Integer((*value).into())),
        Field::UShort(value) => record.push(Cell::Integer((*value).into())),
        Field::UInt(value) => record.push(Cell::Integer((*value).into())),
        Field::ULong(value) => record.push(Cell::Integer((*value).into())),
        Field::Float16(value) => record.push(Cell::Float(value.to_f64())),
        Field::Float(value) => record.push(Cell::Float((*value).into())),
        Field::Double(value) => record.push(Cell::Float(*value)),
        Field::Str(text) => record.push(Cell::Text(text)),
        Field::Bytes(bytes) => record.push(Cell::Text(&spell(bytes.data(), revision))),
        Field::Group(row) => {
            for (name, field) in row.get_column_iter() {
                let timed =
                    timed.and_then(|kind| field_type(kind, name)).filter(|kind| has_time(kind));
                record.in_key(name, |record| flatten(field, timed, revision, record));
            }
        }
        Field::ListInternal(list) if list.elements().is_empty() => record.push_empty_list(),
        Field::ListInternal(list) => {
            for (index, item) in list.elements().iter().enumerate() {
                record.in_item(index, |record| flatten(item, timed, revision, record));
            }
        }
        // Decimals, dates and times are read as a CSV file would spell them.
        other => record.push(Cell::Text(&other.to_string())),
    }
}
