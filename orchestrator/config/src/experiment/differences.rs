//! The settings in which experiments differ, as they may be shown or stored.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_vocabulary::secrets::without_secrets;
use serde_json::Value;

use super::Experiment;
use super::changes::flatten;

/// By dotted key, one value for each experiment: `null` where it isn't set. Secrets are hidden.
pub fn differences(experiments: &[&Experiment]) -> BTreeMap<String, Vec<Value>> {
    let all = Vec::from_iter(experiments.iter().map(|each| flatten(each)));
    let row = |path: &Vec<String>| {
        let values = all.iter().map(|flat| flat.get(path).filter(|value| !value.is_table()));
        let values = Vec::from_iter(values);
        let show = |value: &Option<_>| value.map_or(Value::Null, to_json);
        let differs = values.iter().any(|value| *value != values[0]);
        differs.then(|| (path.join("."), values.iter().map(show).collect()))
    };
    BTreeSet::from_iter(all.iter().flat_map(BTreeMap::keys)).into_iter().filter_map(row).collect()
}

fn to_json(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => without_secrets(text).into(),
        toml::Value::Array(values) => values.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, each)| (key.clone(), to_json(each))).collect()
        }
        toml::Value::Float(number) if !number.is_finite() => value.to_string().into(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}
