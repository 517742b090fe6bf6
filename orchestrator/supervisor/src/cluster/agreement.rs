//! What the nodes of a run must have alike, and what each may have its own way.

use std::collections::BTreeMap;

use itertools::Itertools;
use orchestrator_config::experiment::{Experiment, Source};
use orchestrator_install::StartError;
use toml::{Table, Value};

use super::protocol::Preparation;

/// What node 0 has this node run, with this node's paths.
pub fn own_experiment(
    source: &Source,
    preparation: &Preparation,
) -> Result<Experiment, StartError> {
    let own = source.experiment()?.to_table();
    let parse = |text: &str| text.parse::<Table>().map_err(StartError::because);
    let differences = differences(&parse(&preparation.as_read)?, &own, &[]);
    if !differences.is_empty() {
        return Err(StartError::refused(format!(
            "the experiment differs: {}",
            differences.join("; ")
        )));
    }
    let mut to_run = parse(&preparation.to_run)?;
    localize(&mut to_run, &own, &[]);
    Experiment::from_toml(&to_run.to_string()).map_err(StartError::because)
}

/// Machines may keep the same files in other places, and have other numbers of GPUs.
fn is_local(key: &[&str], value: &Value) -> bool {
    match key {
        ["base_dir"] | ["launch", "processes" | "python"] => true,
        [
            "model" | "data" | "handlers" | "optimizers",
            ..,
            "path" | "labels" | "plugin" | "weights",
        ] => value.as_str().is_some_and(|text| text.starts_with('/')),
        // The files' digests are compared instead.
        ["model" | "data" | "handlers" | "losses" | "optimizers", .., "python" | "collate"] => {
            value.as_str().is_some_and(|text| text.starts_with('/'))
        }
        _ => false,
    }
}

/// Each key that differs, with both values.
fn differences(head: &Table, own: &Table, within: &[&str]) -> Vec<String> {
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
                let (key, own, head) = (key.join("."), show(own), show(head));
                vec![format!("`{key}` is {own} there and {head} on node 0")]
            }
        }
    };
    head.keys().chain(own.keys()).sorted().dedup().flat_map(compare).collect()
}

/// Puts this node's paths into what node 0 has it run.
fn localize(to_run: &mut Table, own: &Table, within: &[&str]) {
    for (name, value) in to_run.iter_mut() {
        let key = [within, &[name]].concat();
        match (value, own.get(name)) {
            (Value::Table(inner), Some(Value::Table(own))) => localize(inner, own, &key),
            (value, Some(own)) if is_local(&key, own) => *value = own.clone(),
            _ => {}
        }
    }
}

pub fn compare_properties(
    node: u32,
    theirs: &BTreeMap<String, String>,
    own: &BTreeMap<String, String>,
) -> Result<(), StartError> {
    let Some(name) =
        own.keys().chain(theirs.keys()).find(|name| own.get(*name) != theirs.get(*name))
    else {
        return Ok(());
    };
    let [theirs, own] = [theirs, own].map(|all| all.get(name).map_or("none", String::as_str));
    Err(StartError::refused(format!(
        "{name} differs: {theirs} on node {node}, and {own} on node 0"
    )))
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
