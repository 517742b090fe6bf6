//! What all tables share, whichever format held them: choosing columns and reading cells.

mod builder;
mod names;
mod number;
mod plan;
mod records;

use std::borrow::Cow;

pub(crate) use self::builder::Builder;
pub(crate) use self::names::{Header, fold};
pub(crate) use self::number::{is_number, leading_number};
pub(crate) use self::plan::Plan;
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
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text.trim().into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Float(value) if !value.is_nan() => value.to_string().into(),
            Self::Float(_) | Self::Empty => "".into(),
        }
    }
}
