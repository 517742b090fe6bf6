//! Parquet.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::Reading;
use crate::error::Result;
use crate::limits;
use crate::source::{Bytes, Source};
use crate::table::{Cell, Record, read_records};

struct Shared(Arc<Bytes>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn read(bytes: &Arc<Bytes>, reading: &Reading) -> Result<Source> {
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

fn read_rows(bytes: &Arc<Bytes>, reading: &Reading) -> Result<Source> {
    let damaged = |error| reading.fault(format!("is truncated or damaged: {error}"));
    let file = SerializedFileReader::new(bytes::Bytes::from_owner(Shared(Arc::clone(bytes))))
        .map_err(damaged)?;
    let groups = file.metadata().row_groups();
    let claimed =
        groups.iter().fold(0_u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
    if claimed > limits::SAMPLES {
        return Err(
            reading.fault(format!("claims {claimed} rows; the limit is {}", limits::SAMPLES))
        );
    }
    // Nanosecond times, which pandas writes, come as bare integers and would pass for features.
    let columns = file.metadata().file_metadata().schema().get_fields().iter();
    let is_time: Vec<_> = columns
        .map(|column| column.get_basic_info().logical_type_ref())
        .map(|kind| matches!(kind, Some(LogicalType::Timestamp { .. } | LogicalType::Time { .. })))
        .collect();
    let mut rows = file.get_row_iter(None).map_err(damaged)?;
    read_records(reading, &mut |record| {
        let Some(row) = rows.next().transpose().map_err(damaged)? else { return Ok(false) };
        for ((name, field), is_time) in row.get_column_iter().zip(&is_time) {
            record.in_key(name, |record| match field {
                Field::Long(time) if *is_time => record.push(Cell::Text(&format!("{time} ns"))),
                _ => flatten(field, record),
            });
        }
        Ok(true)
    })
}

fn flatten(field: &Field, record: &mut Record) {
    match field {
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
        Field::Bytes(bytes) => record.push(Cell::Text(bytes.as_utf8().unwrap_or("(binary data)"))),
        Field::Group(row) => {
            for (name, field) in row.get_column_iter() {
                record.in_key(name, |record| flatten(field, record));
            }
        }
        Field::ListInternal(list) => {
            for (index, item) in list.elements().iter().enumerate() {
                record.in_item(index, |record| flatten(item, record));
            }
        }
        // Decimals, dates and times are read as a CSV file would spell them.
        other => record.push(Cell::Text(&other.to_string())),
    }
}
