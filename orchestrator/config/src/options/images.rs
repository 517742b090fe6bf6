//! The values of the keys in `[data]` that size and scale images.

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

/// The most pixels along one side of an image.
pub const MAX_IMAGE_SIDE: u32 = 16_384;

/// One side's length, or `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of pixels, or [height, width]")]
pub enum Size {
    Side(u32),
    Exact([u32; 2]),
}

impl Size {
    /// One side stands for a square.
    pub fn sides(self) -> [u32; 2] {
        match self {
            Self::Side(side) => [side; 2],
            Self::Exact(sides) => sides,
        }
    }
}

/// A word or a switch, or a table that says it in full.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum OrTable<Plain, Table> {
    Plain(Plain),
    Table(Table),
}

impl<Plain: Default, Table> Default for OrTable<Plain, Table> {
    fn default() -> Self {
        Self::Plain(Plain::default())
    }
}

// Derived, it would only say that nothing fits, and not which word or key is wrong.
impl<'de, P: DeserializeOwned, T: DeserializeOwned> Deserialize<'de> for OrTable<P, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = match toml::Value::deserialize(deserializer)? {
            table @ toml::Value::Table(_) => T::deserialize(table).map(Self::Table),
            plain => P::deserialize(plain).map(Self::Plain),
        };
        read.map_err(|error| D::Error::custom(error.message()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Normalize {
    #[default]
    None,
    /// Zero mean and unit variance in training, per column or per image channel.
    Standard,
    /// The statistics that models pretrained on ImageNet expect.
    Imagenet,
}

/// One value for each channel or column, or one for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenStatistics {
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

impl GivenStatistics {
    pub fn imagenet() -> Self {
        Self { mean: vec![0.485, 0.456, 0.406], std: vec![0.229, 0.224, 0.225] }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_paired = !self.mean.is_empty() && self.mean.len() == self.std.len();
        Invalid::unless(is_paired, "", "`mean` and `std` must be equally long, and not empty")?;
        Invalid::unless(self.mean.iter().all(|it| it.is_finite()), "mean", "must be finite")?;
        let divides = self.std.iter().all(|it| it.is_finite() && *it > 0.0);
        Invalid::unless(divides, "std", "must be above 0")
    }
}

/// As torchvision's `RandomResizedCrop`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RandomCrop {
    /// The least and the most of the image's area.
    pub scale: [f64; 2],
    /// The least and the most width over height.
    pub ratio: [f64; 2],
}

impl Default for RandomCrop {
    fn default() -> Self {
        Self { scale: [0.08, 1.0], ratio: [0.75, 4.0 / 3.0] }
    }
}

impl RandomCrop {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_range = |[least, most]: [f64; 2]| 0.0 < least && least <= most && most.is_finite();
        let message = "must be [least, most], above 0 and up to 1";
        Invalid::unless(is_range(self.scale) && self.scale[1] <= 1.0, "scale", message)?;
        Invalid::unless(is_range(self.ratio), "ratio", "must be [least, most], above 0")
    }
}
