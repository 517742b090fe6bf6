//! The orchestrator's own paths in an experiment: making them absolute, and following a move.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::keys;
use super::python::{visit_splits, visit_tables};
use crate::options::data::SplitOptions;
use crate::options::python::{NAME_KEYS, split_file};
use crate::pattern::exists;

pub(super) fn text_of(path: &Path) -> Value {
    Value::String(path.to_string_lossy().into_owned())
}

pub(super) fn join(base: &Path, text: &str) -> PathBuf {
    let home = text.strip_prefix("~/").zip(std::env::home_dir());
    home.map_or_else(|| base.join(text), |(rest, home)| home.join(rest)).components().collect()
}

/// Those that already are absolute stay as they are.
pub(super) fn anchor(tree: &mut Table, base: &Path) {
    replace_each(tree, &mut |text| Some(join(base, text)));
}

/// The same for the values that a sweep lists, which otherwise start at `base_dir`.
pub(super) fn anchor_choices(tree: &mut Table, base: &Path) {
    let mut rest = tree.clone();
    rest.remove("sweep");
    let anchored = |key: &str, value: &Value| {
        let (mut trial, parts) = (rest.clone(), keys::parts_of(key)?);
        keys::insert(&mut trial, &parts, value.clone()).ok()?;
        anchor(&mut trial, base);
        keys::get(&trial, &parts).cloned()
    };
    let mut unseen = Vec::new();
    for (name, table) in tree.get_mut("sweep").into_iter().flat_map(entries) {
        let suffix = if name == "space" { ".choices" } else { "" };
        unseen.extend(entries(table).map(|(key, value)| (key.clone(), value, suffix)));
    }
    while let Some((key, value, suffix)) = unseen.pop() {
        match (value, key.strip_suffix(suffix)) {
            (Value::Array(values), Some(key)) => {
                for value in values {
                    *value = anchored(key, value).unwrap_or_else(|| value.clone());
                }
            }
            (value, _) => unseen
                .extend(entries(value).map(|(part, it)| (format!("{key}.{part}"), it, suffix))),
        }
    }
}

fn entries(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_table_mut().into_iter().flatten()
}

/// For the experiment of a run whose folder has moved: a path that leads nowhere is looked for
/// where the same move would have taken it.
pub(super) fn follow_move(tree: &mut Table, from: &Path, to: &Path) {
    // The run's folder may have been renamed as well, so any folder above it may be the one.
    let mut follow = |text: &str| {
        let path = Some(Path::new(text)).filter(|path| !exists(path))?;
        from.ancestors().zip(to.ancestors()).find_map(|(from, to)| {
            let moved: PathBuf = to.join(path.strip_prefix(from).ok()?).components().collect();
            exists(&moved).then_some(moved)
        })
    };
    replace_each(tree, &mut follow);
    tree.get_mut("base_dir").into_iter().for_each(|base_dir| replace(base_dir, &mut follow));
}

type Change<'a> = &'a mut dyn FnMut(&str) -> Option<PathBuf>;

fn replace(value: &mut Value, change: Change) {
    if let Some(path) = value.as_str().and_then(change) {
        *value = text_of(&path);
    }
}

fn replace_file_of(name: &mut Value, change: Change) {
    if let Some((file, within)) = name.as_str().and_then(split_file)
        && let Some(file) = change(file)
    {
        *name = format!("{}:{within}", file.display()).into();
    }
}

fn replace_each(tree: &mut Table, change: Change) {
    visit_tables(tree, &mut |table| {
        for key in NAME_KEYS {
            table.get_mut(key).into_iter().for_each(|name| replace_file_of(name, change));
        }
    });
    // To a plugin, a list may mean anything.
    if let Some(data) = tree.get_mut("data").and_then(Value::as_table_mut) {
        visit_splits(data, &mut |split| {
            for key in SplitOptions::PATH_KEYS {
                let list = split.get_mut(*key).and_then(Value::as_array_mut);
                list.into_iter().flatten().for_each(|path| replace(path, change));
            }
        });
    }
    // A bare name is looked for on the PATH.
    if let Some(python) = tree.get_mut("launch").and_then(|launch| launch.get_mut("python"))
        && python.as_str().is_some_and(|text| text.contains('/'))
    {
        replace(python, change);
    }
    let mut replace_keys = |table: &mut Value, keys: &[&str]| {
        for key in keys {
            table.get_mut(key).into_iter().for_each(|value| replace(value, change));
        }
    };
    for (name, table) in tree.iter_mut() {
        let keys = match name.as_str() {
            // In a plugin of the user's, `path` may mean anything.
            "model" if table.get("plugin").is_none() => vec!["path", "weights"],
            "model" => vec!["plugin", "weights"],
            "data" => [SplitOptions::PATH_KEYS, &["plugin"]].concat(),
            "handlers" | "optimizers" => vec!["plugin"],
            _ => continue,
        };
        replace_keys(table, &keys);
        for (key, inner) in table.as_table_mut().into_iter().flatten() {
            match (name.as_str(), key.as_str()) {
                ("model", "weights") => replace_keys(inner, &["path"]),
                ("model", _) => {}
                _ => replace_keys(inner, &keys),
            }
        }
    }
}
