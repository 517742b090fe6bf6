//! What the nodes of a run must have alike, and what each may have its own way.

use orchestrator_config::experiment::Experiment;
use std::collections::{BTreeMap, BTreeSet};
use toml::{Table, Value};

use crate::digests;
use crate::equipment::Equipment;

/// Machines may keep the same files in other places, and have other numbers of GPUs.
fn is_local(key: &[&str], value: &Value) -> bool {
    match key {
        ["base_dir"] | ["launch", "processes"] => true,
        [
            "model" | "data" | "handlers" | "optimizers",
            ..,
            "path" | "labels" | "plugin" | "weights",
        ] => value.as_str().is_some_and(|text| text.starts_with('/')),
        _ => false,
    }
}

/// Each key that differs, with both values.
pub fn differences(head: &Table, own: &Table, within: &[&str]) -> Vec<String> {
    let show = |value: Option<&Value>| match value {
        None => "unset".to_owned(),
        Some(Value::Table(_)) => "set".to_owned(),
        Some(value) => value.to_string(),
    };
    let compare = |name: &String| {
        let key = [within, &[name]].concat();
        match (head.get(name), own.get(name)) {
            (Some(Value::Table(head)), Some(Value::Table(own))) => differences(head, own, &key),
            (Some(head), Some(own)) if is_local(&key, head) && is_local(&key, own) => Vec::new(),
            // As text, since NaN is not equal to itself.
            (head, own) if show(head) == show(own) || key == ["name"] => Vec::new(),
            (head, own) => {
                vec![format!(
                    "`{}` is {} there and {} on node 0",
                    key.join("."),
                    show(own),
                    show(head)
                )]
            }
        }
    };
    head.keys().chain(own.keys()).collect::<BTreeSet<_>>().into_iter().flat_map(compare).collect()
}

/// Puts this node's paths into what node 0 has it run.
pub fn localize(to_run: &mut Table, own: &Table, within: &[&str]) {
    for (name, value) in to_run.iter_mut() {
        let key = [within, &[name]].concat();
        match (value, own.get(name)) {
            (Value::Table(inner), Some(Value::Table(own))) => localize(inner, own, &key),
            (value, Some(own)) if is_local(&key, own) => *value = own.clone(),
            _ => {}
        }
    }
}

/// What nodes must have alike beside their experiment, each by its name for people.
pub fn traits(experiment: &Experiment, equipment: &Equipment) -> BTreeMap<String, String> {
    let place = &equipment.placements[0];
    let devices = match (place.gpus.len(), place.nccl) {
        (0, _) => "the CPU".to_owned(),
        (count, nccl) => format!("{count} GPUs over {}", if nccl { "NCCL" } else { "Gloo" }),
    };
    let plugins = equipment
        .digests
        .iter()
        .map(|(key, digest)| (digests::subject(experiment, key), digest.clone()));
    plugins.chain([("what a rank runs on".to_owned(), devices)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_places_and_processes_may_differ() {
        let table = |text: &str| text.parse::<Table>().unwrap();
        let own = table(
            "seed = 1\ndata.train.path = '/b/x.csv'\nlaunch.processes = 4\nvariables.path = '/b'\n\
             variables.odd = nan\nhandlers.extra.type = 'visdom'",
        );
        let mut head = table(
            "seed = 0\ndata.train.path = '/a/x.csv'\nlaunch.processes = 2\nvariables.path = '/a'\n\
             variables.odd = nan",
        );
        assert_eq!(
            differences(&head, &own, &[]),
            [
                "`handlers` is set there and unset on node 0",
                "`seed` is 1 there and 0 on node 0",
                "`variables.path` is \"/b\" there and \"/a\" on node 0",
            ]
        );
        localize(&mut head, &own, &[]);
        assert_eq!(head["data"]["train"]["path"].as_str(), Some("/b/x.csv"));
        assert_eq!(head["launch"]["processes"].as_integer(), Some(4));
        assert_eq!(head["variables"]["path"].as_str(), Some("/a"));
    }
}
