//! Why data was refused.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use itertools::Itertools;

pub(crate) type Result<T, E = DataError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataError {
    pub split: Option<String>,
    /// The key of the split's table that is at fault, if one is.
    pub key: Option<String>,
    pub message: String,
    /// Whether one sample's image or mask is at fault, so that the others can do without it.
    pub is_bad_sample: bool,
}

impl DataError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { split: None, key: None, message: message.into(), is_bad_sample: false }
    }

    pub(crate) fn at_key(key: &str, message: impl Into<String>) -> Self {
        Self::new(message).with_key(key)
    }

    pub(crate) fn in_file(path: &Path, message: impl Display) -> Self {
        Self::at_key("path", format!("{}: {message}", path.display()))
    }

    pub(crate) fn with_key(self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub(crate) fn of_bad_sample(self) -> Self {
        Self { is_bad_sample: true, ..self }
    }

    pub(crate) fn in_split(self, split: &str) -> Self {
        Self { split: self.split.or_else(|| Some(split.into())), ..self }
    }
}

impl Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.split {
            Some(split) => write!(f, "data.{split}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for DataError {}

/// Libraries panic on some damaged files. The error is then the panic's message.
pub(crate) fn without_panic<T>(read: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(read)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it is damaged").into()
    })
}

/// A file's text in backticks, short and without control characters, which a terminal would obey.
pub(crate) fn quoted(text: &str) -> String {
    const MOST: usize = 60;
    let mut shown = String::from('`');
    for character in text.chars().take(MOST) {
        match character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown + if text.chars().nth(MOST).is_some() { "…`" } else { "`" }
}

pub(crate) fn quoted_list<S: AsRef<str>>(names: &[S]) -> String {
    const MOST: usize = 12;
    let shown = names.iter().take(MOST).map(|name| quoted(name.as_ref())).join(", ");
    match names.len() {
        0 => "none".into(),
        count if count > MOST => format!("{shown} and {} more", count - MOST),
        _ => shown,
    }
}
