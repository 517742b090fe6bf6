//! Values that people write with a unit or a word.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time, such as `"30s"`, `"1.5h"` or `"1h 30m"`; a bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Span(pub Duration);

/// How often: `"3 epochs"`, `"500 steps"`, a length of time, `"never"` or `"auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub enum Period {
    Auto,
    Never,
    Epochs(u64),
    Steps(u64),
    Time(Duration),
}

/// A count, or `"auto"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Auto(pub Option<NonZeroU32>);

/// A count from 0 to 255, or `"auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Loaders(pub Option<u8>);

/// A count, or `"all"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub struct Keep(pub Option<NonZeroU32>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number or a text")]
enum Written {
    Whole(i64),
    Number(f64),
    Text(String),
}

impl Span {
    /// Ten years: longer, and adding it to a clock could overflow.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<Written> for Span {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let span = match written {
            Written::Whole(seconds) => Duration::try_from_secs_f64(seconds as f64).ok(),
            Written::Number(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Written::Text(text) => humantime::parse_duration(&text).ok(),
        };
        let span = span.filter(|span| !span.is_zero() && *span <= Self::LONGEST);
        span.map(Self)
            .ok_or(r#"expected a length of time above zero, such as "30s", "10m" or "2h""#)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl From<Span> for Written {
    fn from(span: Span) -> Self {
        Self::Text(span.to_string())
    }
}

impl TryFrom<Written> for Period {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        const EXPECTED: &str =
            r#"expected a count with its unit, such as "3 epochs", "500 steps" or "10m""#;
        let Written::Text(text) = &written else { return Err(EXPECTED) };
        let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
        let is_bare = count.trim().is_empty();
        let count = || count.trim().parse().ok().filter(|count| *count > 0).ok_or(EXPECTED);
        match unit.trim() {
            "auto" if is_bare => Ok(Self::Auto),
            "never" if is_bare => Ok(Self::Never),
            "epoch" | "epochs" => count().map(Self::Epochs),
            "step" | "steps" => count().map(Self::Steps),
            _ => Span::try_from(written).map(|span| Self::Time(span.0)).or(Err(EXPECTED)),
        }
    }
}

impl From<Period> for Written {
    fn from(period: Period) -> Self {
        let plural = |count| if count == 1 { "" } else { "s" };
        Self::Text(match period {
            Period::Auto => "auto".into(),
            Period::Never => "never".into(),
            Period::Epochs(count) => format!("{count} epoch{}", plural(count)),
            Period::Steps(count) => format!("{count} step{}", plural(count)),
            Period::Time(span) => Span(span).to_string(),
        })
    }
}

macro_rules! count_or {
    ($name:ident, $range:literal, $word:literal) => {
        impl TryFrom<Written> for $name {
            type Error = &'static str;

            fn try_from(written: Written) -> Result<Self, Self::Error> {
                let count = match written {
                    Written::Text(text) if text == $word => return Ok(Self(None)),
                    Written::Whole(count) => {
                        u32::try_from(count).ok().and_then(|n| n.try_into().ok())
                    }
                    _ => None,
                };
                let expected = concat!("expected a whole number ", $range, ", or \"", $word, "\"");
                count.map(|count| Self(Some(count))).ok_or(expected)
            }
        }

        impl From<$name> for Written {
            fn from(value: $name) -> Self {
                let whole = |count| Self::Whole(u32::from(count).into());
                value.0.map_or(Self::Text($word.into()), whole)
            }
        }
    };
}

count_or!(Auto, "of at least 1", "auto");
count_or!(Keep, "of at least 1", "all");
count_or!(Loaders, "from 0 to 255", "auto");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_read_by_their_unit() {
        let read = |text: &str| Period::try_from(Written::Text(text.into())).ok();
        assert_eq!(read("3 epochs"), Some(Period::Epochs(3)));
        assert_eq!(read("1step"), Some(Period::Steps(1)));
        assert_eq!(read("1h 30m"), Some(Period::Time(Duration::from_secs(5400))));
        assert_eq!(read("0.5s"), Some(Period::Time(Duration::from_millis(500))));
        assert_eq!([read("auto"), read("never")], [Some(Period::Auto), Some(Period::Never)]);
        for wrong in ["0 steps", "-1 epochs", "3", "3 batches", "", "0s", "3 auto", "2 never"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
