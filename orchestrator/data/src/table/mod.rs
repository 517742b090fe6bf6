//! What all tables share, whichever format held them.
//!
//! A [`Plan`] says what each column is for. A [`Builder`] reads cells by it, some rows at a time, and
//! a [`Table`] joins those rows, from all of a split's files, in memory or in the cache.

mod assemble;
mod builder;
mod image_names;
mod joined;
mod names;
mod number;
mod plan;
mod quick;
mod records;

use std::borrow::Cow;

pub(crate) use self::assemble::assemble;
pub(crate) use self::builder::Builder;
pub(crate) use self::joined::{Contents, Table};
pub(crate) use self::names::{Header, KEY, fold};
pub(crate) use self::number::is_number;
pub(crate) use self::plan::{Layout, Plan, disagreement};
pub(crate) use self::quick::{leading_number, short_numbers};
pub(crate) use self::records::{Record, Records, read_records};
use crate::source::Place;

#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Empty,
    Text(&'a str),
    Integer(i128),
    Float(f64),
    /// An image that lies in the table's own file.
    Packed(&'a Place),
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
            Self::Float(_) | Self::Empty | Self::Packed(_) => "".into(),
        }
    }
}

/// As `trim`, which decodes characters even where there is plainly nothing to cut.
fn trimmed(text: &str) -> &str {
    let is_bare = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    let bytes = text.as_bytes();
    if is_bare(bytes.first()) && is_bare(bytes.last()) { text } else { text.trim() }
}
