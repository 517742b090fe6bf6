//! Metrics as they are stored, sent and printed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A float that survives JSON whatever it is: what isn't finite is written as text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exact(pub f64);

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() && !self.0.is_finite() {
            true => serializer.collect_str(&self.0),
            false => serializer.serialize_f64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(f64),
            Text(String),
        }
        if !deserializer.is_human_readable() {
            return f64::deserialize(deserializer).map(Self);
        }
        match Written::deserialize(deserializer)? {
            Written::Number(number) => Ok(Self(number)),
            Written::Text(text) => text.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}

/// A metric's value. One that isn't finite is `null`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Reading {
    Number(Option<f64>),
    Matrix(Vec<Vec<Option<f64>>>),
}

pub type Metrics = BTreeMap<String, Reading>;

impl Reading {
    pub fn matrix(rows: Vec<Vec<f64>>) -> Self {
        Self::Matrix(rows.into_iter().map(|row| row.into_iter().map(finite).collect()).collect())
    }

    /// NaN stands for whatever wasn't finite.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number.unwrap_or(f64::NAN)),
            Self::Matrix(_) => None,
        }
    }
}

impl From<f64> for Reading {
    fn from(number: f64) -> Self {
        Self::Number(finite(number))
    }
}

/// Rounded for people to read.
pub fn to_four_digits(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}

fn finite(number: f64) -> Option<f64> {
    number.is_finite().then_some(number)
}
