//! The orchestrator's own paths in an experiment: making them absolute, and following a move.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::python::{visit_splits, visit_tables};
use crate::options::data::SplitOptions;
use crate::options::python::{NAME_KEYS, split_file};
use crate::pattern::exists;

pub(super) fn text_of(path: &Path) -> Value {
    Value::String(path.to_string_lossy().into_owned())
}

/// Those that already are absolute stay as they are.
pub(super) fn anchor(tree: &mut Table, base: &Path) {
    replace_each(tree, &mut |text| {
        let home = text.strip_prefix("~/").zip(std::env::home_dir());
        let path = home.map_or_else(|| base.join(text), |(rest, home)| home.join(rest));
        Some(path.components().collect())
    });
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
