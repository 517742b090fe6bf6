//! Reading a table key by key, so that every refusal knows its dotted key.

use orchestrator_vocabulary::{Invalid, in_plain_words, unknown_name};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

pub struct Section {
    path: String,
    pub table: Table,
    /// The keys that were asked for, to suggest one in place of a misspelling.
    known: Vec<String>,
}

impl Section {
    pub fn new(path: impl Into<String>, table: Table) -> Self {
        Self { path: path.into(), table, known: Vec::new() }
    }

    pub fn refuse(&self, key: &str, message: impl Into<String>) -> Invalid {
        self.locate(Invalid::new(key, message))
    }

    pub fn locate(&self, invalid: Invalid) -> Invalid {
        invalid.within(&self.path)
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Invalid> {
        self.known.push(key.to_owned());
        let value = self.table.remove(key).map(|value| deserialize(value, &[]));
        value.transpose().map_err(|invalid| self.locate(invalid.within(key)))
    }

    /// Reads these keys, together, as one struct.
    pub fn take_group<T: DeserializeOwned>(&mut self, keys: &[&str]) -> Result<T, Invalid> {
        self.known.extend(keys.iter().map(|key| key.to_string()));
        let group = keys.iter().filter_map(|key| self.table.remove_entry(*key)).collect();
        deserialize(Value::Table(group), &[]).map_err(|invalid| self.locate(invalid))
    }

    pub fn take_section(&mut self, key: &str) -> Result<Option<Self>, Invalid> {
        self.known.push(key.to_owned());
        match self.table.remove(key) {
            None => Ok(None),
            Some(Value::Table(table)) => Ok(Some(Self::new(self.refuse(key, "").key, table))),
            Some(other) => {
                Err(self.refuse(key, format!("expected a table, not {}", describe(&other))))
            }
        }
    }

    /// Reads each `[key.NAME]`.
    pub fn take_named<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&str, Self) -> Result<T, Invalid>,
    ) -> Result<std::collections::BTreeMap<String, T>, Invalid> {
        let mut all = std::collections::BTreeMap::new();
        if let Some(mut outer) = self.take_section(key)? {
            for name in outer.table.keys().cloned().collect::<Vec<_>>() {
                let hint = |mut invalid: Invalid| {
                    invalid.message +=
                        &format!("; each goes in a table of its own, as in [{key}.NAME]");
                    invalid
                };
                if let Some(inner) = outer.take_section(&name).map_err(hint)? {
                    all.insert(name.clone(), read(&name, inner)?);
                }
            }
        }
        Ok(all)
    }

    /// Reads all the keys that are left as one struct.
    pub fn rest<T: DeserializeOwned>(&mut self) -> Result<T, Invalid> {
        let rest = Value::Table(std::mem::take(&mut self.table));
        deserialize(rest, &self.known).map_err(|invalid| self.locate(invalid))
    }

    /// Reads all the keys that are left as the variant `name` of an enum.
    pub fn rest_as<T: DeserializeOwned>(&mut self, what: &str, name: &str) -> Result<T, Invalid> {
        let names = type_names::<T>();
        if !names.iter().any(|each| each == name) {
            return Err(self.refuse("type", unknown_name(what, name, &names)));
        }
        let tagged =
            Table::from_iter([(name.to_owned(), Value::Table(std::mem::take(&mut self.table)))]);
        deserialize(Value::Table(tagged), &self.known).map_err(|invalid| {
            let key = invalid.key.split_once('.').map_or("", |(_variant, key)| key);
            self.refuse(key, invalid.message)
        })
    }

    /// Refuses any key that is left.
    pub fn finish(self) -> Result<(), Invalid> {
        match self.table.keys().next() {
            Some(key) => Err(self.refuse(key, unknown_name("key", key, &self.known))),
            None => Ok(()),
        }
    }
}

/// HyperOpt sends 64.0 for 64. Whatever wants a float takes an integer too, so nothing is lost.
pub(crate) fn whole_floats_to_integers(value: &mut Value) {
    match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
            *value = Value::Integer(*number as i64);
        }
        Value::Array(values) => values.iter_mut().for_each(whole_floats_to_integers),
        Value::Table(table) => {
            table.iter_mut().for_each(|(_, value)| whole_floats_to_integers(value))
        }
        _ => {}
    }
}

/// The names of an enum's variants, which serde lists when it meets another.
pub fn type_names<T: DeserializeOwned>() -> Vec<String> {
    let refusal = T::deserialize(Value::String("?".into())).err();
    refusal.map_or_else(Vec::new, |error| quoted(error.message()).skip(1).collect())
}

fn quoted(message: &str) -> impl Iterator<Item = String> {
    message.split('`').skip(1).step_by(2).map(str::to_owned)
}

fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        other => format!("`{other}`"),
    }
}

fn deserialize<T: DeserializeOwned>(value: Value, also_known: &[String]) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = error.path().to_string().trim_start_matches('.').to_owned();
        let message = error.inner().message();
        let mut names = quoted(message);
        let message = if message.starts_with("unknown field") {
            let word = names.next().unwrap_or_default();
            unknown_name("key", &word, &names.chain(also_known.iter().cloned()).collect::<Vec<_>>())
        } else if message.starts_with("unknown variant") {
            unknown_name("value", &names.next().unwrap_or_default(), &names.collect::<Vec<_>>())
        } else {
            in_plain_words(message)
        };
        Invalid::new(key, message)
    })
}
