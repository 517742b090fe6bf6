//! What the option types of losses and metrics share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// Declares tables of options, each field beside its default. They may gain fields, so other crates
/// start from the default: `CrossEntropy::default().label_smoothing(0.1)`.
macro_rules! options {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $default:expr,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        #[allow(clippy::wrong_self_convention, reason = "the arguments' names are PyTorch's")]
        impl $name {$(
            #[must_use]
            pub fn $field(mut self, $field: impl Into<$type>) -> Self {
                self.$field = $field.into();
                self
            }
        )*}

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    )*};
}
pub(crate) use options;

/// One number for all, or a list with one for each class or axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number or a list of numbers")]
#[non_exhaustive]
pub enum Numbers {
    One(f64),
    Each(Vec<f64>),
}

impl Numbers {
    pub fn as_slice(&self) -> &[f64] {
        match self {
            Self::One(number) => std::slice::from_ref(number),
            Self::Each(numbers) => numbers,
        }
    }
}

pub(crate) fn not_negative(key: &str, value: f64) -> Result<(), Invalid> {
    Invalid::unless(value.is_finite() && value >= 0.0, key, "must be a finite number, 0 or more")
}

pub(crate) fn positive(key: &str, value: f64) -> Result<(), Invalid> {
    Invalid::unless(value.is_finite() && value > 0.0, key, "must be a finite number above 0")
}

pub(crate) fn fraction(key: &str, value: f64) -> Result<(), Invalid> {
    Invalid::unless((0.0..=1.0).contains(&value), key, "must be from 0 to 1")
}

/// Applies `check` to each number of a list, if there is one.
pub(crate) fn each(
    key: &str,
    values: Option<&[f64]>,
    check: fn(&str, f64) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let Some(values) = values else { return Ok(()) };
    Invalid::unless(!values.is_empty(), key, "must not be an empty list")?;
    values.iter().try_for_each(|&value| check(key, value))
}
