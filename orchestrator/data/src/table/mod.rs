//! What all tables share, whichever format held them: choosing columns and reading cells.

mod builder;
mod image_names;
mod names;
mod number;
mod plan;
mod quick;
mod records;

use std::borrow::Cow;

pub(crate) use self::builder::Builder;
pub(crate) use self::names::{Header, fold};
pub(crate) use self::number::is_number;
pub(crate) use self::plan::Plan;
pub(crate) use self::quick::{leading_number, short_numbers};
pub(crate) use self::records::{Record, read_records};

#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Empty,
    Text(&'a str),
    Integer(i128),
    Float(f64),
}

impl<'a> Cell<'a> {
    pub fn truth(value: bool) -> Self {
        Self::Text(if value { "true" } else { "false" })
    }

    /// Without the spaces around it.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => trimmed(text).into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Float(value) if !value.is_nan() => value.to_string().into(),
            Self::Float(_) | Self::Empty => "".into(),
        }
    }
}

/// As `trim`, which decodes characters even where there is plainly nothing to cut.
fn trimmed(text: &str) -> &str {
    let is_bare = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    let bytes = text.as_bytes();
    if is_bare(bytes.first()) && is_bare(bytes.last()) { text } else { text.trim() }
}
