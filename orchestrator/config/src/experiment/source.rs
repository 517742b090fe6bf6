//! An experiment's files and overrides, kept so that a refusal can point at its line.

use std::path::{Path, PathBuf};

use orchestrator_vocabulary::Invalid;
use toml::{Table, Value};

use super::extends::{EXTENDS, resolve};
use super::file::{File, Refusal};
use super::paths::{self, text_of};
use super::python::normalize_numbers;
use super::{Experiment, keys};

#[derive(Clone, Debug)]
pub struct Source {
    file: File,
    /// Those that it extends, each after those that it overrides.
    bases: Vec<File>,
    tree: Table,
    /// Each override's dotted key, and how it was given.
    overrides: Vec<(String, String)>,
    /// Where its run keeps the model's file, if it is a run's.
    kept_model: Option<PathBuf>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        Self::of(File::read(path).map_err(Refusal::new)?)
    }

    /// `path` is where the text counts as lying.
    pub fn from_text(path: &Path, text: String) -> Result<Self, Refusal> {
        Self::of(File { path: path.to_owned(), text })
    }

    fn of(file: File) -> Result<Self, Refusal> {
        let (mut tree, bases) = resolve(&file)?;
        let stem = Path::new(file.path.file_stem().unwrap_or_default());
        tree.entry("name").or_insert_with(|| text_of(stem));
        Ok(Self { file, bases, tree, overrides: Vec::new(), kept_model: None })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// For a stored experiment whose folder has moved: finds the files that have moved with it.
    pub fn follow_move(&mut self, from: &Path, to: &Path) {
        paths::follow_move(&mut self.tree, from, to);
    }

    #[must_use]
    pub fn with_kept_model(self, path: PathBuf) -> Self {
        Self { kept_model: Some(path), ..self }
    }

    /// Where the run keeps its model's file, unless an override names another file. The runs of the
    /// first release have none there.
    pub fn kept_model(&self) -> Option<PathBuf> {
        let is_replaced =
            self.overrides.iter().any(|(key, _)| key == "model" || key == "model.path");
        self.kept_model.clone().filter(|_| !is_replaced)
    }

    /// Applies `KEY=VALUE`: a dotted key and a TOML value, a bare word being a string.
    pub fn set(&mut self, assignment: &str) -> Result<(), Refusal> {
        let refuse = |why: &str| Refusal::new(format!("--set {assignment}: {why}"));
        let (key, text) = assignment.split_once('=').ok_or_else(|| refuse("expected KEY=VALUE"))?;
        let text = text.trim();
        let value = match text.parse::<Value>() {
            Ok(Value::Datetime(_)) => Value::String(text.into()),
            Ok(value) => value,
            Err(error) if text.starts_with(['[', '{', '"']) => return Err(refuse(error.message())),
            // As Python prints them.
            Err(_) if text == "True" || text == "False" => Value::Boolean(text == "True"),
            // `.5` and `1.` aren't TOML, but are surely meant as numbers.
            Err(_) if text.contains('.') && text.parse::<f64>().is_ok() => {
                Value::Float(text.parse().unwrap_or_default())
            }
            Err(_) => Value::String(text.into()),
        };
        self.set_value(key, value, format!("--set {assignment}"))
    }

    /// `origin` is how a refusal will refer to it.
    pub fn set_value(&mut self, key: &str, value: Value, origin: String) -> Result<(), Refusal> {
        self.set_relative_to(&std::env::current_dir().unwrap_or_default(), key, value, origin)
    }

    /// For a value that the file itself holds: a path in it is relative to the file.
    pub fn set_own_value(
        &mut self,
        key: &str,
        value: Value,
        origin: String,
    ) -> Result<(), Refusal> {
        let base_dir =
            PathBuf::from(self.tree.get("base_dir").and_then(Value::as_str).unwrap_or_default());
        self.set_relative_to(&base_dir, key, value, origin)
    }

    /// The files, merged, with the overrides, and the paths made absolute, but no defaults.
    pub fn table(&self) -> &Table {
        &self.tree
    }

    fn set_relative_to(
        &mut self,
        base: &Path,
        key: &str,
        value: Value,
        origin: String,
    ) -> Result<(), Refusal> {
        let refuse = |why: String| Refusal::new(format!("{origin}: {why}"));
        let parts =
            keys::parts_of(key).ok_or_else(|| refuse(format!("`{key}` is not a dotted key")))?;
        if parts.first().is_some_and(|first| first == EXTENDS) {
            return Err(refuse(format!("`{EXTENDS}` can only be written in a file")));
        }
        keys::insert(&mut self.tree, &parts, value).map_err(refuse)?;
        paths::anchor(&mut self.tree, base);
        self.overrides.push((parts.join("."), origin));
        Ok(())
    }

    /// Whether an override has set this key, or one under it.
    pub fn overrides(&self, key: &str) -> bool {
        self.overrides.iter().any(|(set, _)| set.starts_with(key))
    }

    pub fn experiment(&self) -> Result<Experiment, Refusal> {
        let mut tree = self.tree.clone();
        normalize_numbers(&mut tree);
        Experiment::from_table(tree).map_err(|invalid| self.explain(&invalid))
    }

    /// Points at the override or the line that set the key, or else at the nearest table above it.
    pub fn explain(&self, invalid: &Invalid) -> Refusal {
        if let Some(key) = self.inherited(&invalid.key) {
            return self.explain(&Invalid::new(key, &invalid.message));
        }
        let is_under = |key: &str, table: &str| {
            key.strip_prefix(table)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let files = self.bases.iter().chain([&self.file]).rev();
        let places = files.filter_map(|file| Some((file, file.find(&invalid.key)?.missing)));
        let nearest = places.min_by_key(|(_, missing)| *missing);
        let is_in_file = matches!(nearest, Some((_, 0)));
        let blamed = |(key, _): &&(String, String)| {
            let table = invalid.key.strip_suffix(".type").unwrap_or(&invalid.key);
            is_under(&invalid.key, key)
                || (!is_in_file && !table.is_empty() && is_under(key, table))
        };
        match self.overrides.iter().rfind(blamed) {
            Some((_, origin)) => Refusal::new(format!("{origin}: {invalid}")),
            None => nearest.map_or(&self.file, |(file, _)| file).explain(invalid),
        }
    }

    /// `data.target`, for a `data.train.target` that the split has from there.
    fn inherited(&self, key: &str) -> Option<String> {
        let (split, rest) = key.strip_prefix("data.")?.split_once('.')?;
        let (data, name) = (self.tree.get("data")?, rest.split(['.', '[']).next()?);
        let is_inherited = data.get(split)?.get(name).is_none() && data.get(name).is_some();
        is_inherited.then(|| format!("data.{rest}"))
    }
}
