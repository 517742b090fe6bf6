//! The settings in which experiments differ, as they may be shown or stored.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Experiment;
use super::changes::flatten;

/// By dotted key, one value for each experiment: `null` where it isn't set. `hide` takes the
/// secrets out of a text.
pub fn differences(
    experiments: &[&Experiment],
    hide: &dyn Fn(&str) -> String,
) -> BTreeMap<String, Vec<Value>> {
    let all = Vec::from_iter(experiments.iter().map(|each| flatten(each)));
    let row = |path: &Vec<String>| {
        let values = all.iter().map(|flat| flat.get(path).filter(|value| !value.is_table()));
        let values = Vec::from_iter(values);
        let show = |value: &Option<_>| value.map_or(Value::Null, |value| to_json(value, hide));
        let differs = values.iter().any(|value| *value != values[0]);
        differs.then(|| (path.join("."), values.iter().map(show).collect()))
    };
    BTreeSet::from_iter(all.iter().flat_map(BTreeMap::keys)).into_iter().filter_map(row).collect()
}

fn to_json(value: &toml::Value, hide: &dyn Fn(&str) -> String) -> Value {
    match value {
        toml::Value::String(text) => hide(text).into(),
        toml::Value::Array(values) => values.iter().map(|each| to_json(each, hide)).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, each)| (key.clone(), to_json(each, hide))).collect()
        }
        toml::Value::Float(number) if !number.is_finite() => value.to_string().into(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}
