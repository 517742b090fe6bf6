//! `extends`: from files that build on each other to one tree, whose paths are absolute.

use std::path::{Component, Path, PathBuf};

use orchestrator_vocabulary::Invalid;
use toml::{Table, Value};

use super::file::{File, Refusal};
use super::keys;
use super::paths::{self, text_of};

pub(super) const EXTENDS: &str = "extends";
const MOST_LEVELS: usize = 64;

struct Layer {
    file: File,
    /// The same for all names of one file.
    identity: PathBuf,
    /// Without `extends`.
    tree: Table,
    base_dir: PathBuf,
}

/// Also gives the files that it extends, each after those that it overrides.
pub(super) fn resolve(file: &File) -> Result<(Table, Vec<File>), Refusal> {
    let mut layers = Vec::new();
    load(file.clone(), &mut Vec::new(), &mut layers)?;
    let explicit = layers.iter().rfind(|layer| layer.tree.contains_key("base_dir"));
    let base_dir = explicit.or(layers.last()).map(|it| it.base_dir.clone()).unwrap_or_default();

    // Whether a text is a path depends on keys that any of the files may have. So the whole is
    // anchored at each file in turn, and gives the values that this file has.
    let mut whole = Table::new();
    layers.iter().for_each(|layer| merge(&mut whole, layer.tree.clone()));
    let mut tree = whole.clone();
    for layer in &layers {
        let mut anchored = whole.clone();
        paths::anchor(&mut anchored, &layer.base_dir);
        if layer.base_dir != base_dir {
            paths::anchor_choices(&mut anchored, &layer.base_dir);
        }
        copy(&layer.tree, &anchored, &mut tree);
    }
    tree.insert("base_dir".into(), text_of(&base_dir));
    layers.pop();
    Ok((tree, layers.into_iter().map(|layer| layer.file).collect()))
}

/// `chain` has the paths of the files that lead to this one.
fn load(file: File, chain: &mut Vec<PathBuf>, layers: &mut Vec<Layer>) -> Result<(), Refusal> {
    let refuse = |message: String| file.explain(&Invalid::new(EXTENDS, message));
    let mut tree = file.parse()?;
    let names = match tree.remove(EXTENDS) {
        Some(Value::Array(names)) => names,
        name => Vec::from_iter(name),
    };
    chain.push(file.path.clone());
    let first = layers.len();
    for name in &names {
        let name = name.as_str().filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| refuse("expected a file's path, or a list of them".into()))?;
        let path = locate(&file.path, name);
        let identity = identity_of(&path);
        if let Some(start) = chain.iter().position(|each| identity_of(each) == identity) {
            let circle = chain[start..].iter().chain([&path]).map(|it| it.display().to_string());
            let circle = Vec::from_iter(circle).join(" → ");
            return Err(refuse(format!("the files extend each other in a circle: {circle}")));
        }
        if chain.len() > MOST_LEVELS {
            return Err(refuse(format!("files may extend each other {MOST_LEVELS} deep at most")));
        }
        match layers.iter().position(|layer| layer.identity == identity) {
            // This file lists it after one that builds on it.
            Some(index) if index >= first => layers[index..].rotate_left(1),
            // Taken again, a shared base would undo what the files since then have changed.
            Some(_) => {}
            None => load(File::read(&path).map_err(refuse)?, chain, layers)?,
        }
    }
    chain.pop();
    let (identity, base_dir) = (identity_of(&file.path), file.base_dir(&tree)?);
    layers.push(Layer { file, identity, tree, base_dir });
    Ok(())
}

/// Without `..`, so that a base gives the same paths whichever file extends it.
fn locate(from: &Path, name: &str) -> PathBuf {
    let path = paths::join(from.parent().unwrap_or(from), name);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let direct = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    climbs.then(direct).flatten().unwrap_or(path)
}

fn identity_of(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn merge(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key).and_then(|old| keys::as_table(&key, old)), value) {
            (Some(old), Value::Table(new)) => merge(old, new),
            (_, value) => drop(earlier.insert(key, value)),
        }
    }
}

/// Copies the values at the keys that `own` has. `from` and `to` have the same keys.
fn copy(own: &Table, from: &Table, to: &mut Table) {
    for (key, own) in own {
        match (own, from.get(key), to.get_mut(key)) {
            (Value::Table(own), Some(Value::Table(from)), Some(Value::Table(to))) => {
                copy(own, from, to);
            }
            (_, Some(from), Some(to)) => to.clone_from(from),
            _ => {}
        }
    }
}
