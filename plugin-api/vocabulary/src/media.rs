//! What can be recorded beside numbers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::Phase;

/// In the run folder; each line is a [`MediaRecord`].
pub const MEDIA_FILE: &str = "media.jsonl";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MediaRecord {
    #[serde(deserialize_with = "crate::later::phase")]
    pub phase: Phase,
    pub epoch: u64,
    pub step: u64,
    pub name: String,
    #[serde(flatten)]
    pub media: Media,
}

impl MediaRecord {
    pub fn new(phase: Phase, epoch: u64, step: u64, name: &str, media: Media) -> Self {
        Self { phase, epoch, step, name: name.to_owned(), media }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Media {
    Histogram(Histogram),
    Image(Image),
    Text(String),
}

impl Media {
    /// Roughly what it takes in memory.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Histogram(histogram) => histogram.counts.len() * 16,
            Self::Image(image) => image.0.len(),
            Self::Text(text) => text.len(),
        }
    }
}

/// Bin `i` counts the values from `edges[i]` to below `edges[i + 1]`; the last includes its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
}

impl Histogram {
    /// Equal bins that span the finite values; `None` if there are none.
    pub fn of(values: &[f64], bins: usize) -> Option<Self> {
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let mut histogram =
            Self::spanning(finite().reduce(f64::min)?, finite().reduce(f64::max)?, bins);
        histogram.add(values);
        Some(histogram)
    }

    /// Equal, empty bins. As in NumPy, a single value gets a range of 1 around it.
    #[doc(hidden)]
    pub fn spanning(low: f64, high: f64, bins: usize) -> Self {
        let (low, high) = if low < high { (low, high) } else { (low - 0.5, high + 0.5) };
        let bins = bins.max(1);
        // Halved, since the whole range may be more than a float can hold.
        let width = (high / 2.0 - low / 2.0) / bins as f64 * 2.0;
        let inner = (1..bins).map(|bin| (low + bin as f64 * width).min(high));
        Self {
            edges: [low].into_iter().chain(inner).chain([high]).collect(),
            counts: vec![0; bins],
        }
    }

    /// Leaves out what isn't finite.
    #[doc(hidden)]
    pub fn add(&mut self, values: &[f64]) {
        let inner = &self.edges[1..self.counts.len()];
        for value in values.iter().filter(|value| value.is_finite()) {
            self.counts[inner.partition_point(|edge| edge <= value)] += 1;
        }
    }

    /// The middle of each bin.
    pub fn centers(&self) -> Vec<f64> {
        self.edges.windows(2).map(|ends| ends[0] / 2.0 + ends[1] / 2.0).collect()
    }
}

/// A PNG file, held as the `data:` URL that pages show it by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Image(String);

impl Image {
    const PREFIX: &str = "data:image/png;base64,";

    pub fn from_png(png: &[u8]) -> Self {
        Self(format!("{}{}", Self::PREFIX, BASE64_STANDARD.encode(png)))
    }

    /// Nothing in it needs escaping in a page.
    pub fn url(&self) -> &str {
        &self.0
    }

    pub fn png(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.0[Self::PREFIX.len()..]).unwrap_or_default()
    }

    /// Width and height, from the file's header.
    pub fn size(&self) -> (u32, u32) {
        let start = self.0[Self::PREFIX.len()..].get(..32).unwrap_or_default();
        let header = BASE64_STANDARD.decode(start).unwrap_or_default();
        match header.as_chunks().0 {
            [.., width, height] => (u32::from_be_bytes(*width), u32::from_be_bytes(*height)),
            _ => (0, 0),
        }
    }
}

impl TryFrom<String> for Image {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        match url.strip_prefix(Self::PREFIX) {
            Some(data) if data.bytes().all(is_base64) => Ok(Self(url)),
            _ => Err("an image must be a PNG file as a base64 `data:` URL"),
        }
    }
}
