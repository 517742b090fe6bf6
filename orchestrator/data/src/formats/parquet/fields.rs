//! A Parquet row's values as cells.

use std::borrow::Cow;

use parquet::basic::LogicalType;
use parquet::record::Field;
use parquet::schema::types::Type;

use crate::table::{Cell, Record};

/// Nanosecond times, which pandas writes, come as bare integers and would pass for features.
pub(super) fn has_time(kind: &Type) -> bool {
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

pub(super) fn is_plain_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control))
}

/// In hexadecimal, unless they are plainly text.
fn spell(bytes: &[u8], revision: u32) -> Cow<'_, str> {
    match (str::from_utf8(bytes), revision) {
        (text, 0) => text.unwrap_or("(binary data)").into(),
        (Ok(text), _) if is_plain_text(bytes) => text.into(),
        _ => hex::encode(bytes).into(),
    }
}

/// `timed` is the field's type, if it has a time anywhere in it.
pub(super) fn flatten(field: &Field, timed: Option<&Type>, revision: u32, record: &mut Record) {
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
