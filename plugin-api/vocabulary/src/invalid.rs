//! Refusing a value so that the message can point at its line.

use std::fmt;

/// A setting that can't be used. `key` is dotted and relative to the table being checked; it is
/// empty when the table as a whole is at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invalid {
    pub key: String,
    pub message: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into() }
    }

    pub fn unless(holds: bool, key: &str, message: impl Into<String>) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, message)) }
    }

    /// The same fault, seen from the table that holds `table`.
    #[must_use]
    pub fn within(self, table: &str) -> Self {
        let dot = if table.is_empty() || self.key.is_empty() { "" } else { "." };
        Self { key: format!("{table}{dot}{}", self.key), message: self.message }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => f.write_str(&self.message),
            key => write!(f, "{key}: {}", self.message),
        }
    }
}

impl std::error::Error for Invalid {}

/// The choice that `word` is most likely a misspelling of.
pub fn nearest<'a, S: AsRef<str>>(word: &str, choices: &'a [S]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = choices.iter().map(|choice| {
        (strsim::jaro_winkler(&word, &choice.as_ref().to_lowercase()), choice.as_ref())
    });
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Names in backticks, cut short where there are too many to read.
pub fn listing<S: AsRef<str>>(names: &[S]) -> String {
    const MOST: usize = 24;
    let quoted: Vec<_> =
        names.iter().take(MOST).map(|name| format!("`{}`", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        count if count > MOST => format!("{} and {} more", quoted.join(", "), count - MOST),
        _ => quoted.join(", "),
    }
}

/// Says that there is no `what` called `word`, and what there is.
pub fn unknown_name<S: AsRef<str>>(what: &str, word: &str, choices: &[S]) -> String {
    match nearest(word, choices) {
        Some(guess) => format!("unknown {what} `{word}`; did you mean `{guess}`?"),
        None => format!("unknown {what} `{word}`; known: {}", listing(choices)),
    }
}

/// One of serde's messages, in the words of someone who writes TOML and not Rust.
pub fn in_plain_words(message: &str) -> String {
    const WORDS: [(&str, &str); 14] = [
        ("expected u8", "expected a whole number from 0 to 255"),
        ("expected u32", "expected a whole number that is not negative"),
        ("expected u64", "expected a whole number that is not negative"),
        ("expected usize", "expected a whole number that is not negative"),
        ("expected a nonzero u32", "expected a whole number of at least 1"),
        ("expected f32", "expected a number"),
        ("expected i64", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("expected a boolean", "expected true or false"),
        ("expected a sequence", "expected a list"),
        ("invalid type: sequence", "invalid type: list"),
        ("invalid type: map", "invalid type: table"),
        ("invalid type: unit variant", "invalid type"),
        ("missing field", "missing key"),
    ];
    let plain = WORDS
        .iter()
        .fold(message.to_owned(), |message, (serde, ours)| message.replace(serde, ours));
    match plain.split_once("expected struct ") {
        Some((found, _)) => format!("{found}expected a table"),
        None => plain,
    }
}
