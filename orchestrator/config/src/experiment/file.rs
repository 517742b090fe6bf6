//! One experiment file's text, and refusals that point at its lines.

use std::fs;
use std::io::Read;
use std::ops::Range;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use miette::{Diagnostic, NamedSource, SourceSpan};
use orchestrator_vocabulary::secrets::without_secrets;
use orchestrator_vocabulary::{FailureKind, Invalid, abridged};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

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
            message: abridged(&without_secrets(&message.into())),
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
pub(super) struct File {
    pub path: PathBuf,
    pub text: String,
}

/// Where a file has a key, or else the nearest table above it.
pub(super) struct Place {
    pub span: Range<usize>,
    /// How much of the dotted key is left over; 0 for that very key.
    pub missing: usize,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |cause: String| format!("can't read {}: {cause}", path.display());
        if path.is_dir() {
            return Err(unreadable(
                "it is a folder; name an experiment file, or `resume` a run".into(),
            ));
        }
        let mut bytes = Vec::new();
        let read =
            fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(error.to_string()))? as u64 > MOST_BYTES {
            return Err(unreadable("an experiment file may have 4 MiB at most".into()));
        }
        // Windows editors save UTF-16 with a byte-order mark, or else their own code page.
        let is_utf8 = std::str::from_utf8(&bytes).is_ok();
        let encoding = if is_utf8 { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
        Ok(Self { path: path.to_owned(), text: encoding.decode(&bytes).0.into_owned() })
    }

    pub fn parse(&self) -> Result<Table, Refusal> {
        self.text.parse().map_err(|error: toml::de::Error| {
            let hint = error.span().and_then(|span| lookalike(&self.text, span.start));
            self.refusal(&format!("{}{}", error.message(), hint.unwrap_or_default()), error.span())
        })
    }

    /// Where its relative paths start. `tree` is what it holds.
    pub fn base_dir(&self, tree: &Table) -> Result<PathBuf, Refusal> {
        let file = path::absolute(&self.path).map_err(Refusal::because)?;
        let folder = file.parent().unwrap_or(&file);
        let given = tree.get("base_dir").and_then(Value::as_str);
        let base_dir = given.map_or(folder.to_owned(), |given| folder.join(given));
        match base_dir.to_str() {
            Some(_) => Ok(base_dir),
            None => {
                Err(Refusal::new(format!("the path {} is not valid UTF-8", base_dir.display())))
            }
        }
    }

    pub fn find(&self, dotted: &str) -> Option<Place> {
        find(DeTable::parse(&self.text).ok()?.get_ref(), dotted)
    }

    pub fn explain(&self, invalid: &Invalid) -> Refusal {
        self.refusal(&invalid.to_string(), self.find(&invalid.key).map(|place| place.span))
    }

    fn refusal(&self, message: &str, span: Option<Range<usize>>) -> Refusal {
        let path = self.path.display().to_string();
        let Some(span) = span else { return Refusal::new(format!("{path}: {message}")) };
        let line = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        let refusal = Refusal::new(format!("{path}:{line}: {message}"));
        let lines_spanned = self.text.get(span.clone()).map_or(0, |text| text.lines().count());
        let mut shown = self.text.lines().skip(line.saturating_sub(2)).take(lines_spanned + 3);
        if shown.any(|line| line.len() > MOST_BYTES_SHOWN || without_secrets(line) != line) {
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

fn find(table: &DeTable, dotted: &str) -> Option<Place> {
    let matches = table.iter().filter_map(|(key, value)| {
        let rest = dotted.strip_prefix(key.get_ref().as_ref())?;
        (rest.is_empty() || rest.starts_with(['.', '['])).then_some((key, value, rest))
    });
    let (key, value, rest) = matches.min_by_key(|(_, _, rest)| rest.len())?;
    let deeper = match (value.get_ref(), rest.strip_prefix('.')) {
        (DeValue::Table(inner), Some(rest)) => find(inner, rest),
        _ => None,
    };
    let missing = if rest.starts_with('.') { rest.len() } else { 0 };
    deeper.or(Some(Place { span: key.span(), missing }))
}
