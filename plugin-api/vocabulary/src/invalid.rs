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
