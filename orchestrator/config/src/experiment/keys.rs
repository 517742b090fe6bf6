//! Dotted keys, in a tree that hasn't been read yet.

use toml::{Table, Value};

use super::read::expand;

/// TOML's own reading of a dotted key, quotes included.
pub(super) fn parts_of(key: &str) -> Option<Vec<String>> {
    let mut value = Value::Table(format!("{key} = 0").parse().ok()?);
    let mut parts = Vec::new();
    while let Value::Table(table) = value {
        let (part, inner) = table.into_iter().next()?;
        parts.push(part);
        value = inner;
    }
    Some(parts)
}

/// The table that the value of `key` is, or is short for.
pub(super) fn as_table<'a>(key: &str, value: &'a mut Value) -> Option<&'a mut Table> {
    match key {
        "weights" => expand(value, "path"),
        "scheduler" => expand(value, "type"),
        _ => {}
    }
    value.as_table_mut()
}

/// Makes the tables on the way to it.
pub(super) fn insert(mut table: &mut Table, parts: &[String], value: Value) -> Result<(), String> {
    let (last, tables) = parts.split_last().ok_or("the key is empty")?;
    for part in tables {
        let inner = table.entry(part).or_insert_with(|| Table::new().into());
        table = as_table(part, inner).ok_or_else(|| format!("`{part}` is not a table"))?;
    }
    table.insert(last.clone(), value);
    Ok(())
}

pub(super) fn get<'a>(table: &'a Table, parts: &[String]) -> Option<&'a Value> {
    let (first, rest) = parts.split_first()?;
    rest.iter().try_fold(table.get(first)?, |value, part| value.get(part))
}
