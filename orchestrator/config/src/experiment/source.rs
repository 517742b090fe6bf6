//! An experiment's text and overrides, kept so that a refusal can point at its line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use miette::{Diagnostic, NamedSource, SourceSpan};
use orchestrator_vocabulary::{FailureKind, Invalid, abridged};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::Experiment;
use super::paths::{self, text_of};
use super::python::normalize_numbers;
use super::read::expand;

const MOST_BYTES: u64 = 4 << 20;
/// A refusal shows no line that is longer.
const MOST_BYTES_SHOWN: usize = 500;

/// Why a command was refused before any training, with the line at fault where there is one.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    pub kind: FailureKind,
    /// Of a plugin that panicked.
    pub backtrace: String,
    /// What plugins printed before it; a refused run keeps no log.
    pub log_tail: String,
    #[source_code]
    text: Option<Arc<NamedSource<String>>>,
    #[label]
    place: Option<SourceSpan>,
}

impl Refusal {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: abridged(&message.into()),
            kind: FailureKind::Error,
            backtrace: String::new(),
            log_tail: String::new(),
            text: None,
            place: None,
        }
    }

    pub fn because(error: impl std::error::Error) -> Self {
        Self::new(error.to_string())
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    path: PathBuf,
    text: String,
    tree: Table,
    /// Each override's dotted key, and how it was given.
    overrides: Vec<(String, String)>,
    /// Where its run keeps the model's file, if it is a run's.
    kept_model: Option<PathBuf>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        let unreadable =
            |cause: String| Refusal::new(format!("can't read {}: {cause}", path.display()));
        if path.is_dir() {
            return Err(unreadable(
                "it is a folder; name an experiment file, or `resume` a run".into(),
            ));
        }
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(error.to_string()))? as u64 > MOST_BYTES {
            return Err(unreadable("an experiment file may have 4 MiB at most".into()));
        }
        // Windows editors save UTF-16 with a byte-order mark, or else their own code page.
        let is_utf8 = std::str::from_utf8(&bytes).is_ok();
        let encoding = if is_utf8 { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
        Self::from_text(path, encoding.decode(&bytes).0.into_owned())
    }

    /// `path` is where the text counts as lying.
    pub fn from_text(path: &Path, text: String) -> Result<Self, Refusal> {
        let mut source = Self {
            path: path.to_owned(),
            text,
            tree: Table::new(),
            overrides: Vec::new(),
            kept_model: None,
        };
        source.tree = source.text.parse().map_err(|error: toml::de::Error| {
            let hint = error.span().and_then(|span| lookalike(&source.text, span.start));
            let message = format!("{}{}", error.message(), hint.unwrap_or_default());
            source.refusal(&message, error.span())
        })?;
        let file = path::absolute(path).map_err(Refusal::because)?;
        let folder = file.parent().unwrap_or(&file);
        let given = source.tree.get("base_dir").and_then(Value::as_str);
        let base_dir = given.map_or(folder.to_owned(), |given| folder.join(given));
        if base_dir.to_str().is_none() {
            return Err(Refusal::new(format!(
                "the path {} is not valid UTF-8",
                base_dir.display()
            )));
        }
        paths::anchor(&mut source.tree, &base_dir);
        source.tree.insert("base_dir".into(), text_of(&base_dir));
        source
            .tree
            .entry("name")
            .or_insert_with(|| text_of(Path::new(path.file_stem().unwrap_or_default())));
        Ok(source)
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

    /// The file with its overrides, and its paths made absolute, but no defaults.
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
        let parts = key_parts(key).ok_or_else(|| refuse(format!("`{key}` is not a dotted key")))?;
        let (last, tables) = parts.split_last().ok_or_else(|| refuse("the key is empty".into()))?;
        let mut table = &mut self.tree;
        for part in tables {
            let inner = table.entry(part).or_insert_with(|| Table::new().into());
            match part.as_str() {
                "weights" => expand(inner, "path"),
                "scheduler" => expand(inner, "type"),
                _ => {}
            }
            table =
                inner.as_table_mut().ok_or_else(|| refuse(format!("`{part}` is not a table")))?;
        }
        table.insert(last.clone(), value);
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
        let document = DeTable::parse(&self.text).ok();
        let place = document.and_then(|document| find(document.get_ref(), &invalid.key));
        let is_in_file = place.as_ref().is_some_and(|(_, is_exact)| *is_exact);
        let blamed = |(key, _): &&(String, String)| {
            let table = invalid.key.strip_suffix(".type").unwrap_or(&invalid.key);
            is_under(&invalid.key, key)
                || (!is_in_file && !table.is_empty() && is_under(key, table))
        };
        match self.overrides.iter().rfind(blamed) {
            Some((_, origin)) => Refusal::new(format!("{origin}: {invalid}")),
            None => self.refusal(&invalid.to_string(), place.map(|(span, _)| span)),
        }
    }

    /// `data.target`, for a `data.train.target` that the split has from there.
    fn inherited(&self, key: &str) -> Option<String> {
        let (split, rest) = key.strip_prefix("data.")?.split_once('.')?;
        let (data, name) = (self.tree.get("data")?, rest.split(['.', '[']).next()?);
        let is_inherited = data.get(split)?.get(name).is_none() && data.get(name).is_some();
        is_inherited.then(|| format!("data.{rest}"))
    }

    fn refusal(&self, message: &str, span: Option<Range<usize>>) -> Refusal {
        let path = self.path.display().to_string();
        let Some(span) = span else { return Refusal::new(format!("{path}: {message}")) };
        let line = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        let refusal = Refusal::new(format!("{path}:{line}: {message}"));
        let lines_spanned = self.text.get(span.clone()).map_or(0, |text| text.lines().count());
        let mut shown = self.text.lines().skip(line.saturating_sub(2)).take(lines_spanned + 3);
        if shown.any(|line| line.len() > MOST_BYTES_SHOWN) {
            return refusal;
        }
        Refusal {
            text: Some(Arc::new(NamedSource::new(path, self.text.clone()))),
            place: Some(span.into()),
            ..refusal
        }
    }
}

/// Text pasted from a page can have spaces and quotes that only look like TOML's.
fn lookalike(text: &str, offset: usize) -> Option<String> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
    text[start..].lines().next()?.chars().find_map(|character| {
        let what = match character {
            '“' | '”' | '‘' | '’' | '„' => "a curly quote",
            '\u{200b}' | '\u{feff}' => "an invisible character",
            _ if character.is_whitespace() && !character.is_ascii() => "a special space",
            _ => return None,
        };
        Some(format!("; this line has {what} (U+{:04X}), so retype it", u32::from(character)))
    })
}

/// The span of the deepest key on the way to `dotted`, and whether it is that very key.
fn find(table: &DeTable, dotted: &str) -> Option<(Range<usize>, bool)> {
    let matches = table.iter().filter_map(|(key, value)| {
        let rest = dotted.strip_prefix(key.get_ref().as_ref())?;
        (rest.is_empty() || rest.starts_with(['.', '['])).then_some((key, value, rest))
    });
    let (key, value, rest) = matches.min_by_key(|(_, _, rest)| rest.len())?;
    let deeper = match (value.get_ref(), rest.strip_prefix('.')) {
        (DeValue::Table(inner), Some(rest)) => find(inner, rest),
        _ => None,
    };
    deeper.or(Some((key.span(), !rest.starts_with('.'))))
}

/// TOML's own reading of a dotted key, quotes included.
fn key_parts(key: &str) -> Option<Vec<String>> {
    let mut value = Value::Table(format!("{key} = 0").parse().ok()?);
    let mut parts = Vec::new();
    while let Value::Table(table) = value {
        let (part, inner) = table.into_iter().next()?;
        parts.push(part);
        value = inner;
    }
    Some(parts)
}
