//! What the nodes of a run must have alike, and what each may have its own way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use orchestrator_core::experiment::Experiment;
use orchestrator_core::run_dir::naming;
use toml::{Table, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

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

/// Two builds of one source need not have the same bytes. So a crate goes by its source, and a
/// first-party plugin by orchestrator's version.
pub fn traits(
    experiment: &Experiment,
    equipment: &Equipment,
) -> io::Result<BTreeMap<String, String>> {
    let place = &equipment.placements[0];
    let devices = match (place.gpus.len(), place.nccl) {
        (0, _) => "the CPU".to_owned(),
        (count, nccl) => format!("{count} GPUs over {}", if nccl { "NCCL" } else { "Gloo" }),
    };
    let mut traits = BTreeMap::from([("what a rank runs on".to_owned(), devices)]);
    for (key, plugin) in experiment.plugins() {
        let read = plugin.parameters.get("path").and_then(Value::as_str).map(PathBuf::from);
        let (what, files) = match (&plugin.path, read) {
            (Some(path), _) if path.is_dir() => ("source", sources(path)),
            (Some(path), _) => ("library", vec![path.clone()]),
            (None, Some(file)) if key == "model" && file.is_file() => ("file", vec![file]),
            _ => continue,
        };
        let hash =
            files.iter().try_fold(0, |hash, file| digest(file, hash).map_err(naming(file)))?;
        traits.insert(format!("the {what} of the plugin `{key}`"), format!("{hash:016x}"));
    }
    Ok(traits)
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut unseen) = (Vec::new(), vec![folder.join("src"), folder.join("build.rs")]);
    while let Some(path) = unseen.pop() {
        if path.is_file() {
            files.extend(path.extension().is_some_and(|each| each == "rs").then_some(path));
        } else if !path.is_symlink() {
            unseen
                .extend(fs::read_dir(path).into_iter().flatten().flatten().map(|each| each.path()));
        }
    }
    files.sort();
    files
}

fn digest(path: &Path, mut hash: u64) -> io::Result<u64> {
    let (file, mut piece) = (File::open(path)?, Vec::new());
    while (&file).take(1 << 20).read_to_end(&mut piece)? > 0 {
        hash = xxh3_64_with_seed(&piece, hash);
        piece.clear();
    }
    Ok(hash)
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
