//! Some rows of a source, as the model sees them.

mod batch;
mod fingerprint;

use std::sync::{Arc, OnceLock};

use orchestrator_config::options::data::{Missing, SplitOptions};
use orchestrator_store::array::Column;
use orchestrator_vocabulary::{SampleId, Task};

use crate::error::{DataError, Result};
use crate::source::{Inputs, Rows, Source, Targets};
use crate::vocabulary::{CATEGORY_ADVICE, CLASS_ADVICE};
use crate::window::{Augment, Framing};
use crate::{Fitted, limits};

pub struct Split {
    name: String,
    pub(crate) source: Arc<Source>,
    rows: Rows,
    pub(crate) fitted: Arc<Fitted>,
    /// By the code that the source gives each label.
    classes: Vec<i64>,
    categories: Vec<Vec<i64>>,
    framing: Option<Framing>,
    missing: Missing,
    fingerprint: OnceLock<u64>,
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
        let (classes, target_shape) = match &source.targets {
            Targets::None => (Vec::new(), &fitted.target_shape),
            Targets::Labels(labels) => {
                (fitted.classes.number(labels, &rows, origin, CLASS_ADVICE)?, &labels.shape)
            }
            Targets::Numbers(numbers) => (Vec::new(), &numbers.shape),
        };
        if *target_shape != fitted.target_shape {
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
            fingerprint: OnceLock::new(),
            source,
            rows,
            fitted,
        };
        split.check_multilabel()?;
        Ok(split)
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

    /// A hash of ids, inputs and targets as they are decoded, whatever the file's path or format.
    /// Of a large array or of image files it covers the length and evenly spaced samples.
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
        !matches!(self.source.targets, Targets::None)
    }

    /// Whether decoding takes long enough to be worth running ahead on other threads.
    pub fn is_costly(&self) -> bool {
        const LARGE_SAMPLE: usize = 3_000;
        matches!(self.source.inputs, Inputs::Images(_))
            || self.fitted.decoding.resize.is_some()
            || self.fitted.shape.iter().product::<usize>() >= LARGE_SAMPLE
    }

    /// The fields `input` and, where there are targets, `target`.
    pub fn fetch(
        &self,
        indices: &[u64],
        augment: Option<Augment>,
    ) -> Result<Vec<(String, Column)>, DataError> {
        self.fields(indices, augment).map_err(|error| error.in_split(&self.name))
    }
}

fn framing(options: &SplitOptions, fitted: &Fitted) -> Result<Option<Framing>> {
    let (padding, flip) = (options.crop_padding as usize, options.flip);
    let key = match (fitted.crop, padding, flip) {
        (Some(_), ..) => "crop",
        (None, 1.., _) => {
            return Err(DataError::at_key("crop_padding", "`crop_padding` needs a `crop`"));
        }
        (None, 0, true) => "flip",
        (None, 0, false) => return Ok(None),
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
    Ok(Some(Framing { from, to, padding, flip }))
}
