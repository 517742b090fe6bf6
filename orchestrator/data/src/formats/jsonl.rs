//! JSON Lines: an object on each line.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::error::Result;
use crate::reading::Reading;
use crate::table::{Cell, Record, Records, Table, read_records};

pub(super) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let inside = text.strip_prefix('[').map_or(text, str::trim_start);
    inside.strip_prefix('{').is_some_and(|keys| keys.trim_start().starts_with('"'))
}

pub(super) fn read(table: &mut Table, text: &str, reading: &Reading) -> Result<()> {
    read_records(table, reading, Records::default(), || Ok(records(text, reading)))
}

/// Adds the leaves of one JSON value.
pub(super) fn flatten(text: &str, record: &mut Record) -> serde_json::Result<()> {
    let text = with_standard_numbers(text);
    let mut parser = serde_json::Deserializer::from_str(&text);
    Flatten(record).deserialize(&mut parser).and_then(|()| parser.end())
}

fn records(text: &str, reading: &Reading) -> impl FnMut(&mut Record) -> Result<bool> {
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    move |record| {
        let Some((line, number)) = lines.next() else { return Ok(false) };
        record.line = Some(number);
        let fault = |message: &str| {
            reading.fault(format!(
                "row {number} {message}; JSON Lines has one whole object on each line"
            ))
        };
        if !line.starts_with('{') {
            return Err(fault("is not a JSON object"));
        }
        flatten(line, record).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            fault(&format!("is not valid JSON at character {} ({cause})", error.column()))
        })?;
        Ok(true)
    }
}

/// Python writes `NaN` and `Infinity` bare, which JSON forbids; as strings they are read as in CSV.
fn with_standard_numbers(line: &str) -> Cow<'_, str> {
    if !line.contains("NaN") && !line.contains("Infinity") {
        return line.into();
    }
    let (mut standard, mut rest) = (String::new(), line);
    let (mut in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        match ["NaN", "Infinity", "-Infinity"]
            .iter()
            .find(|word| !in_string && rest.starts_with(**word))
        {
            Some(word) => {
                standard.extend(["\"", word, "\""]);
                rest = &rest[word.len()..];
            }
            None => {
                in_string ^= next == '"' && !is_escaped;
                is_escaped = next == '\\' && !is_escaped;
                standard.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    standard.into()
}

/// Writes a value's leaves into a record, in the file's order.
struct Flatten<'a>(&'a mut Record);

impl Flatten<'_> {
    fn leaf<E>(self, cell: Cell) -> Result<(), E> {
        self.0.push(cell);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Flatten<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Flatten<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.leaf(Cell::Empty)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.leaf(Cell::truth(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.leaf(Cell::Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.leaf(Cell::Integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.leaf(Cell::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.leaf(Cell::Text(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while self.0.in_item(index, |record| items.next_element_seed(Flatten(record)))?.is_some() {
            index += 1;
        }
        if index == 0 {
            self.0.push_empty_list();
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            self.0.in_key(&key, |record| entries.next_value_seed(Flatten(record)))?;
        }
        Ok(())
    }
}
