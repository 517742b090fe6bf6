//! Some rows of a source, as the model sees them.

mod batch;
mod fingerprint;

use std::sync::{Arc, OnceLock};

use orchestrator_config::options::data::{InputType, Missing, OnBadSample, SplitOptions};
use orchestrator_config::options::images::Size;
use orchestrator_store::array::Column;
use orchestrator_vocabulary::{SampleId, Task};

use crate::error::{DataError, Result};
use crate::framing::{Augment, Framing};
use crate::missing::MOST_VALUES_SCANNED;
use crate::order::Blocks;
use crate::source::{Inputs, Rows, Source, Targets};
use crate::vocabulary::{CATEGORY_ADVICE, CLASS_ADVICE};
use crate::{Fitted, limits};

pub struct Split {
    name: String,
    pub(crate) source: Arc<Source>,
    rows: Rows,
    pub(crate) fitted: Arc<Fitted>,
    /// By the code that the source gives each label.
    classes: Vec<i64>,
    categories: Vec<Vec<i64>>,
    framing: Framing,
    missing: Missing,
    skips: bool,
    fingerprint: OnceLock<u64>,
}

#[derive(Debug, PartialEq)]
pub struct Fetched {
    /// `input`, `target` and the text columns, as far as the split has them.
    pub fields: Vec<(String, Column)>,
    /// The samples that were left out: each one's place among those asked for, and what is wrong with it.
    pub skipped: Vec<(usize, String)>,
}

impl Split {
    pub(crate) fn new(
        name: &str,
        source: Arc<Source>,
        rows: Rows,
        options: SplitOptions,
        fitted: Arc<Fitted>,
    ) -> Result<Self> {
        let origin = &source.origin;
        let classes = match &source.targets {
            Targets::Labels(labels) => {
                fitted.classes.number(labels, &rows, origin, CLASS_ADVICE)?
            }
            _ => Vec::new(),
        };
        if let Some(target_shape) =
            fitted.target_shape_in(&source)?.filter(|it| *it != fitted.target_shape)
        {
            let message = format!(
                "a target has the shape {target_shape:?}, but {:?} in training",
                fitted.target_shape
            );
            return Err(DataError::in_file(&origin.path, message));
        }
        if source.categorical.len() != fitted.categories.len() {
            return Err(DataError::in_file(
                &origin.path,
                "must be a table, since training has categorical columns",
            ));
        }
        let categories = fitted.categories.iter().zip(&source.categorical);
        let categories = categories.map(|(category, labels)| {
            category.values.number(labels, &rows, origin, CATEGORY_ADVICE)
        });
        if options.missing == Missing::Median && fitted.medians.is_none() {
            let message = r#"the run was trained without medians; set missing = "mean""#;
            return Err(DataError::at_key("missing", message));
        }
        let split = Self {
            name: name.to_owned(),
            classes,
            categories: categories.collect::<Result<_>>()?,
            framing: framing(&options, &fitted)?,
            missing: options.missing,
            skips: options.on_bad_sample == OnBadSample::Skip,
            fingerprint: OnceLock::new(),
            source,
            rows,
            fitted,
        };
        split.check_multilabel()?;
        split.check_whole_numbers()?;
        split.check_masks()?;
        Ok(split)
    }

    /// A large array of floats is checked as its samples are fetched.
    fn check_whole_numbers(&self) -> Result<()> {
        let (Inputs::Numbers(numbers), InputType::I64) = (&self.source.inputs, self.fitted.dtype)
        else {
            return Ok(());
        };
        let is_due =
            numbers.kind.is_float() && self.rows.len() * numbers.width() <= MOST_VALUES_SCANNED;
        let (mut rows, mut values) = (self.rows.iter().take_while(|_| is_due), Vec::new());
        rows.try_for_each(|row| self.whole_numbers(numbers, row, &mut values))
    }

    /// Some samples show whether masks have their images' size.
    fn check_masks(&self) -> Result<()> {
        const SAMPLES: u64 = 32;
        let count = if self.source.masks.is_some() { SAMPLES.min(self.len()) } else { 0 };
        (0..count).try_for_each(|index| batch::fetch(self, &[index], None, None).map(drop))
    }

    fn check_multilabel(&self) -> Result<()> {
        let (Targets::Numbers(numbers), Some(Task::Multilabel)) =
            (&self.source.targets, self.fitted.task)
        else {
            return Ok(());
        };
        let mut values = Vec::new();
        for row in self.rows.iter() {
            numbers.read(row, &mut values);
            if let Some(index) = values.iter().position(|value| !(0.0..=1.0).contains(value)) {
                let message = format!("a multilabel target is from 0 to 1, not {}", values[index]);
                return Err(self.source.origin.fault(row, &numbers.column(index), message));
            }
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `index` must be below [`len`](Self::len).
    pub fn id(&self, index: u64) -> SampleId {
        self.source.id(self.row(index))
    }

    /// Where a sample is in the source.
    pub(crate) fn row(&self, index: u64) -> usize {
        self.rows.get(index as usize)
    }

    /// How samples should be shuffled, where reading them in just any order would be slow.
    pub fn blocks(&self) -> Option<Blocks> {
        let packed = self.source.packed().filter(|it| it.blocks.len() > it.pages_kept())?;
        let starts = packed.blocks.iter().map(|row| self.rows.before(*row as usize) as u64);
        Some(Blocks::new(starts, self.len(), packed.blocks_in_a_window))
    }

    /// Whether a batch may come without some of its samples.
    pub fn may_skip(&self) -> bool {
        self.skips
    }

    /// A hash of ids, inputs and targets, whatever the files' paths or format. Of a large array or of
    /// images it covers the length and evenly spaced samples.
    pub fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| fingerprint::of(self))
    }

    /// Where each sample has one class.
    pub fn class_of(&self, index: u64) -> Option<i64> {
        match &self.source.targets {
            Targets::Labels(labels) if labels.shape.is_empty() && index < self.len() => {
                Some(self.classes[labels.code(self.rows.get(index as usize))])
            }
            _ => None,
        }
    }

    /// The highest class number that any sample has, but for `ignored`. It may read every target.
    pub fn highest_class(&self, ignored: Option<i64>) -> Option<i64> {
        let Targets::Labels(labels) = &self.source.targets else { return None };
        let used = labels.first_rows(&self.rows).into_iter().zip(&self.classes);
        let numbers = used.filter_map(|(row, number)| row.and(Some(*number)));
        numbers.filter(|n| self.fitted.classes.has_number(*n) && Some(*n) != ignored).max()
    }

    /// The values among its targets that `ignore_index` names, and that no output stands for.
    pub fn ignored_labels(&self) -> impl Iterator<Item = i64> {
        let classes = &self.fitted.classes;
        let ignored = classes.ignored.iter().copied();
        ignored.filter(|value| !classes.has_number(*value) && self.classes.contains(value))
    }

    /// Whether batches have a `target` field.
    pub fn has_targets(&self) -> bool {
        self.source.has_targets()
    }

    /// Whether decoding takes long enough to be worth running ahead on other threads.
    pub fn is_costly(&self) -> bool {
        const LARGE_SAMPLE: usize = 3_000;
        self.fitted.decoding.takes_pixels(&self.source.inputs)
            || self.fitted.shape.iter().product::<usize>() >= LARGE_SAMPLE
    }

    pub fn fetch(&self, indices: &[u64], augment: Option<Augment>) -> Result<Fetched, DataError> {
        batch::fetch(self, indices, augment, None).map_err(|error| error.in_split(&self.name))
    }

    /// Of one sample's input, if that is pixels.
    pub fn image_shape(&self) -> Option<Vec<usize>> {
        let Fitted { decoding, shape, dtype, .. } = &*self.fitted;
        let is_image = decoding.takes_pixels(&self.source.inputs) && *dtype == InputType::F32;
        is_image.then(|| self.fitted.cropped(shape))
    }

    /// As `fetch`, but `input` is no field: it goes straight to the start of `room`, which spares a
    /// large batch a copy. That must hold an [`image_shape`](Self::image_shape) of `f32` for each index.
    pub fn fetch_images(
        &self,
        indices: &[u64],
        augment: Option<Augment>,
        room: &mut [u8],
    ) -> Result<Fetched, DataError> {
        batch::fetch(self, indices, augment, Some(room)).map_err(|error| error.in_split(&self.name))
    }
}

fn framing(options: &SplitOptions, fitted: &Fitted) -> Result<Framing> {
    let (padding, flip) = (options.crop_padding as usize, options.flip);
    let random_crop = options.random_crop();
    let is_resized = fitted.decoding.resize.is_some() && fitted.shape == fitted.decoding.shape;
    if random_crop.is_some() && !(is_resized && fitted.crop.is_some()) {
        let message = "`random_crop` needs a `crop` to scale to, and images in their own shape";
        return Err(DataError::at_key("random_crop", message));
    }
    let key = match (fitted.crop, padding, flip) {
        (Some(_), ..) => "crop",
        (None, 1.., _) => {
            return Err(DataError::at_key("crop_padding", "`crop_padding` needs a `crop`"));
        }
        (None, 0, true) => "flip",
        (None, 0, false) => return Ok(Framing::default()),
    };
    let Some(&from) = fitted.shape.last_chunk::<2>() else {
        let message =
            format!("`{key}` needs images, but a sample is {:?}; give it a `shape`", fitted.shape);
        return Err(DataError::at_key(key, message));
    };
    if fitted.target_shape.len() > 1 && !fitted.is_aligned(&fitted.target_shape) {
        let message = format!(
            "targets of {:?} can't be cut and flipped with images of {from:?}",
            fitted.target_shape
        );
        return Err(DataError::at_key(key, message));
    }
    let to = fitted.crop.unwrap_or(from);
    // A split that sets no padding of its own still needs train's, if the crop is larger than the
    // image.
    let fits = |padding| (0..2).all(|axis| to[axis] <= from[axis] + 2 * padding);
    let padding = if fits(padding) { padding } else { fitted.crop_padding };
    if !fits(padding) || limits::values_in(&fitted.cropped(&fitted.shape)).is_none() {
        let message =
            format!("a crop of {to:?} doesn't fit images of {from:?} padded by {padding}");
        return Err(DataError::at_key("crop", message));
    }
    let rounds_to_even = matches!(fitted.decoding.resize, Some(Size::Side(_)));
    Ok(Framing { crop: fitted.crop, padding, flip, random_crop, rounds_to_even })
}
