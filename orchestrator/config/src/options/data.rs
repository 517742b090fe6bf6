//! `[data]`: one split's settings, after the table's defaults are merged in.

use std::fmt;
use std::path::{Path, PathBuf};

use orchestrator_vocabulary::{Invalid, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::images::{GivenStatistics, MAX_IMAGE_SIDE, Normalize, OrTable, RandomCrop, Size};
use super::portion::Portion;
use super::python::Name;
use crate::pattern;

/// The default of `missing_values`.
pub const MISSING_VALUES: &[&str] = &["NA", "N/A", "NaN", "null", "#N/A", "<NA>", "?"];

/// A split that is read from files, or held out of `train`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SplitOptions {
    /// A table, an array, an archive or a folder of images; or a glob, a list or a folder of parts.
    pub path: Option<Paths>,
    /// The file or files with the targets of an IDX or NPY array.
    pub labels: Option<Paths>,
    /// The column, or columns, to predict.
    pub target: Option<Names>,
    /// Default: what the loss implies.
    pub task: Option<Task>,
    /// In the order of the model's outputs. Default: those in train, sorted.
    pub classes: Option<Vec<ClassName>>,
    /// The column that names each sample. Default: its row number from 0.
    pub id: Option<String>,
    /// The columns that the model sees. Default: all others.
    pub features: Option<Names>,
    /// The columns to one-hot encode.
    pub categorical: Option<Names>,
    /// The columns that reach the model as text.
    pub text: Option<Names>,
    /// Of `input`.
    pub dtype: InputType,
    /// A Python function that makes a batch of a list of samples. Default: train's.
    pub collate: Option<Name>,
    pub unknown_category: UnknownCategory,
    pub missing: Missing,
    /// What stands for a missing value, beside an empty cell.
    pub missing_values: Option<Vec<String>>,
    pub normalize: OrTable<Normalize, GivenStatistics>,
    pub normalize_target: bool,
    /// The shape to give one sample's features.
    pub shape: Option<Vec<u32>>,
    /// The share of `train` to hold out as this split.
    pub fraction: Option<f64>,
    /// For cross-validation: `train` is cut into this many parts, and this split is one of them.
    pub folds: Option<u32>,
    /// Which of those parts, from 0. Default: 0.
    pub fold: Option<u32>,
    /// A column whose values never straddle `train` and a split that is held out of it.
    pub group: Option<String>,
    pub split_seed: u64,
    /// Keeps the split's first samples only.
    pub limit: Option<u64>,

    /// The character between cells. Default: found from the file.
    pub delimiter: Option<char>,
    /// The decimal mark; the other mark may then group thousands. Default: found from the file.
    pub decimal: Option<char>,
    /// Such as `"shift_jis"`. Default: UTF-8, UTF-16 or Windows-1252, found from the file.
    pub encoding: Option<String>,
    /// Whether a row names the columns; without one they are `"0"`, `"1"` and so on.
    pub header: Option<bool>,
    /// The lines above the header. Default: found from the file.
    pub skip_rows: Option<u64>,

    /// The column that names each sample's image file, or holds it. In a tar file, its extension.
    pub image: Option<String>,
    /// The same for each sample's mask, which is its target.
    pub mask: Option<String>,
    /// Where those files are. Default: the table's folder.
    pub image_root: Option<PathBuf>,
    /// 1 or 3, for image files. Default: 1 if the training images are all grey.
    pub channels: Option<u8>,
    /// Where an array of images keeps its channels.
    pub layout: Option<Layout>,
    /// The shorter side, or `[height, width]`.
    pub resize: Option<Size>,
    /// A square's side, or `[height, width]`: at a random place in training, otherwise in the centre.
    pub crop: Option<Size>,
    /// In training, a random part of the image is scaled to `crop`, in place of `resize`.
    pub random_crop: OrTable<bool, RandomCrop>,
    /// Black pixels added on every side before cropping.
    pub crop_padding: u32,
    /// Mirrors half of the training images left to right.
    pub flip: bool,
    /// Decodes every image before training, however many there are.
    pub verify_images: bool,
    pub on_bad_sample: OnBadSample,
}

/// One path, or several. Each may be a glob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path in quotes, or a list of paths")]
pub enum Paths {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

impl Paths {
    pub fn as_slice(&self) -> &[PathBuf] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }

    /// Stands for all of them in messages.
    pub fn first(&self) -> &Path {
        self.as_slice().first().map_or(Path::new(""), PathBuf::as_path)
    }
}

/// One column's name, or several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a column's name in quotes, or a list of names")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a class's name in quotes, or a whole number")]
pub enum ClassName {
    Text(String),
    Number(i64),
}

impl fmt::Display for ClassName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// What to do with a category that training lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownCategory {
    #[default]
    Error,
    /// Counts it as a missing value.
    Missing,
}

/// What to do with a sample that lacks a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    #[default]
    Error,
    /// Fills a feature with its mean in training.
    Mean,
    /// Fills a feature with its median in training.
    Median,
    Drop,
}

impl Missing {
    pub fn fills(self) -> bool {
        matches!(self, Self::Mean | Self::Median)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputType {
    #[default]
    F32,
    /// Whole numbers, such as token ids, stay whole.
    I64,
}

/// What to do with a sample whose image or mask can't be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBadSample {
    #[default]
    Fail,
    /// Leaves it out, names it, and counts it in the metric `bad_samples`.
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

impl SplitOptions {
    /// The keys that hold paths, which are made absolute before this type is read.
    pub const PATH_KEYS: &[&str] = &["path", "labels", "image_root"];

    /// The files and folders that `path` and `labels` stand for.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.path.iter().chain(&self.labels).flat_map(Paths::as_slice);
        paths.flat_map(|path| pattern::expand(path).unwrap_or_default())
    }

    /// Unless the split has files of its own.
    pub fn portion(&self) -> Option<Portion> {
        Portion::of(self.fraction, self.folds, self.fold)
    }

    pub fn texts(&self) -> &[String] {
        self.text.as_ref().map_or(&[], Names::as_slice)
    }

    pub fn standardizes(&self) -> bool {
        self.normalize == OrTable::Plain(Normalize::Standard)
    }

    pub fn given_statistics(&self) -> Option<GivenStatistics> {
        match &self.normalize {
            OrTable::Plain(name) => (*name == Normalize::Imagenet).then(GivenStatistics::imagenet),
            OrTable::Table(given) => Some(given.clone()),
        }
    }

    pub fn random_crop(&self) -> Option<RandomCrop> {
        match self.random_crop {
            OrTable::Plain(is_on) => is_on.then(RandomCrop::default),
            OrTable::Table(given) => Some(given),
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for (key, paths) in [("path", &self.path), ("labels", &self.labels)] {
            let names_one = paths.as_ref().is_none_or(|paths| !paths.as_slice().is_empty());
            Invalid::unless(names_one, key, "names no file")?;
        }
        Portion::validate(self.fraction, self.folds, self.fold)?;
        let has_samples = self.path.is_some() || self.portion().is_some();
        let message = "a split needs a `path`, or a `fraction` or `folds` of train";
        Invalid::unless(has_samples, "", message)?;
        Invalid::unless(self.limit != Some(0), "limit", "must be at least 1")?;
        let is_shape = self.shape.as_ref().is_none_or(|s| !s.is_empty() && !s.contains(&0));
        Invalid::unless(is_shape, "shape", "must list sizes of at least 1")?;
        self.validate_columns()?;
        self.validate_scaling()?;
        self.validate_text()?;
        self.validate_images()
    }

    fn validate_columns(&self) -> Result<(), Invalid> {
        let targets = self.target.as_ref().map_or(&[][..], Names::as_slice);
        let lists = [
            ("target", &self.target),
            ("features", &self.features),
            ("categorical", &self.categorical),
            ("text", &self.text),
        ];
        for (key, names) in lists {
            let Some(names) = names.as_ref().map(Names::as_slice) else { continue };
            let may_be_empty = key == "categorical" || (key == "features" && self.text.is_some());
            Invalid::unless(!names.is_empty() || may_be_empty, key, "names no column")?;
            let mut seen = std::collections::HashSet::new();
            for name in names {
                Invalid::unless(seen.insert(name), key, format!("names `{name}` twice"))?;
                let leaks = key != "target" && targets.contains(name);
                Invalid::unless(!leaks, key, format!("`{name}` is a target, so not a feature"))?;
            }
        }
        let is_listed = self.classes.as_ref().is_none_or(|classes| !classes.is_empty());
        Invalid::unless(is_listed, "classes", "names no class")?;
        let has_classes = self.task.is_none_or(|task| task == Task::Classification);
        let message = "is for classification only";
        Invalid::unless(has_classes || self.classes.is_none(), "classes", message)?;
        let scales_classes =
            self.normalize_target && self.task.is_some_and(|t| t != Task::Regression);
        Invalid::unless(!scales_classes, "normalize_target", "is for regression only")
    }

    fn validate_scaling(&self) -> Result<(), Invalid> {
        let given = self.given_statistics();
        given.iter().try_for_each(|it| it.validate().map_err(|it| it.within("normalize")))?;
        let makes_fractions = [
            ("normalize", self.standardizes() || given.is_some()),
            ("missing", self.missing.fills()),
            ("categorical", self.categorical.as_ref().is_some_and(|it| !it.as_slice().is_empty())),
        ];
        for (key, is_given) in makes_fractions {
            let message = r#"would make fractions of what dtype = "i64" keeps whole"#;
            Invalid::unless(!is_given || self.dtype != InputType::I64, key, message)?;
        }
        Ok(())
    }

    fn validate_text(&self) -> Result<(), Invalid> {
        let separates = |c: char| c.is_ascii() && !c.is_alphanumeric() && !"\"\r\n.-".contains(c);
        let message = r#"must be a character such as ",", ";", "|" or "\t""#;
        Invalid::unless(self.delimiter.is_none_or(separates), "delimiter", message)?;
        let is_mark = matches!(self.decimal, None | Some('.' | ','));
        Invalid::unless(is_mark, "decimal", r#"must be "." or ",""#)
    }

    fn validate_images(&self) -> Result<(), Invalid> {
        Invalid::unless(matches!(self.channels, None | Some(1 | 3)), "channels", "must be 1 or 3")?;
        for (key, size) in [("resize", self.resize), ("crop", self.crop)] {
            let mut sides = size.into_iter().flat_map(Size::sides);
            let fits = sides.all(|side| (1..=MAX_IMAGE_SIDE).contains(&side));
            Invalid::unless(fits, key, format!("each side must be from 1 to {MAX_IMAGE_SIDE}"))?;
        }
        let message = format!("must be at most {MAX_IMAGE_SIDE}");
        Invalid::unless(self.crop_padding <= MAX_IMAGE_SIDE, "crop_padding", message)?;
        let random_crop = self.random_crop();
        random_crop
            .iter()
            .try_for_each(|it| it.validate().map_err(|it| it.within("random_crop")))?;
        let has_two_targets = self.mask.is_some() && self.target.is_some();
        Invalid::unless(!has_two_targets, "mask", "a mask is the target, so leave `target` out")?;
        let has_both =
            self.image.is_some() && (self.features.is_some() || self.categorical.is_some());
        let message = "a sample's input is its image or its feature columns, not both";
        Invalid::unless(!has_both, "image", message)
    }
}
