//! All that is learnt from the training split.

use std::collections::BTreeMap;

use orchestrator_config::options::data::{InputType, Missing};
use orchestrator_config::options::images::Size;
use orchestrator_vocabulary::{DType, DataDescription, FieldDescription, INPUT, TARGET, Task};
use serde::{Deserialize, Serialize};

use crate::error::{DataError, Result, quoted};
use crate::reading::{Reading, Trained};
use crate::settings::{self, Settings};
use crate::source::{Decoding, Inputs, Labels, Rows, Source, Targets};
use crate::statistics::{Moments, Statistics, median};
use crate::vocabulary::{CATEGORY_ADVICE, NO_NUMBER, Vocabulary};
use crate::{limits, threads};

/// How many image files `normalize` looks at.
const IMAGES_FOR_STATISTICS: usize = 2_000;
const ROWS_PER_BLOCK: usize = 256;
/// Of more values than this, evenly spaced samples give the medians.
const VALUES_FOR_MEDIANS: usize = 1 << 27;

/// Columns, classes, categories and statistics. Checkpoints hold it as JSON, so a new field
/// needs a default that means what happened before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fitted {
    pub(crate) revision: u32,
    pub(crate) settings: Settings,
    /// A table's number columns, in the model's order.
    pub(crate) columns: Vec<String>,
    /// Their one-hot values follow the number columns.
    pub(crate) categories: Vec<Category>,
    pub(crate) texts: Vec<String>,
    pub(crate) dtype: InputType,
    pub(crate) decoding: Decoding,
    pub(crate) statistics: Option<Statistics>,
    /// One for each of the statistics' parts, if a split fills with them.
    pub(crate) medians: Option<Vec<f64>>,
    /// Whether inputs are scaled by `statistics`, or else by what the experiment gives.
    pub(crate) normalize: bool,
    pub(crate) given_statistics: Option<Statistics>,
    /// Of one input, before it is cropped.
    pub(crate) shape: Vec<usize>,
    pub(crate) crop: Option<[usize; 2]>,
    pub(crate) crop_padding: usize,
    pub(crate) task: Option<Task>,
    /// What train's `target` was, for splits that name none.
    pub(crate) target_names: Vec<String>,
    pub(crate) target_shape: Vec<usize>,
    pub(crate) classes: Vocabulary,
    pub(crate) target_statistics: Option<Statistics>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Category {
    pub column: String,
    pub values: Vocabulary,
    /// The mean of each one-hot value, which fills a missing cell.
    pub shares: Vec<f64>,
}

impl Fitted {
    /// Stands for a run that has learnt nothing yet, and whose fingerprints are of decoded pixels.
    pub fn hashing_pixels() -> Self {
        Self { revision: 2, ..Self::default() }
    }

    /// The columns that batches have as text.
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// A table may have nothing but text.
    pub(crate) fn has_input(&self) -> bool {
        self.shape != [0]
    }

    /// What `normalize` scales inputs by.
    pub(crate) fn scale(&self) -> Option<&Statistics> {
        self.given_statistics.as_ref().or(self.statistics.as_ref().filter(|_| self.normalize))
    }
    /// The mean and standard deviation of each target column under `normalize_target`.
    /// Batches then carry `(target - mean) / std`.
    pub fn target_scale(&self) -> Option<(&[f64], &[f64])> {
        self.target_statistics.as_ref().map(|scale| (&scale.mean[..], &scale.std[..]))
    }

    /// What a model trained on this data is told about it.
    pub fn description(&self) -> DataDescription {
        let field = |dtype, shape: &[usize]| {
            let shape = self.cropped(shape).iter().map(|&size| size as i64).collect();
            FieldDescription::new(dtype, shape)
        };
        let mut fields =
            BTreeMap::from_iter(self.texts.iter().map(|it| (it.clone(), field(DType::Text, &[]))));
        if self.has_input() {
            let dtype = if self.dtype == InputType::I64 { DType::I64 } else { DType::F32 };
            fields.insert(INPUT.to_owned(), field(dtype, &self.shape));
        }
        if let Some(task) = self.task {
            let dtype = if task == Task::Classification { DType::I64 } else { DType::F32 };
            fields.insert(TARGET.to_owned(), field(dtype, &self.target_shape));
        }
        DataDescription::new(fields, self.task, self.classes.names.clone())
    }

    pub(crate) fn trained(&self) -> Trained<'_> {
        let categorical = self.categories.iter().map(|category| &category.column[..]).collect();
        let (texts, dtype) = (&self.texts, self.dtype);
        Trained { numbers: &self.columns, categorical, texts, targets: &self.target_names, dtype }
    }

    /// Whether `shape` ends in the input's height and width, and so is cut and flipped with it.
    pub(crate) fn is_aligned(&self, shape: &[usize]) -> bool {
        shape.last_chunk::<2>().is_some_and(|plane| Some(plane) == self.shape.last_chunk())
    }

    pub(crate) fn cropped(&self, shape: &[usize]) -> Vec<usize> {
        match self.crop.filter(|_| self.is_aligned(shape)) {
            Some(crop) => [&shape[..shape.len() - 2], &crop].concat(),
            None => shape.to_vec(),
        }
    }

    /// Classes and categories come from `usable`, the whole file, so that no fraction or limit
    /// loses one; statistics come from `train` alone.
    pub(crate) fn learn(
        source: &Source,
        usable: &Rows,
        train: &Rows,
        classes: Vocabulary,
        policies: &[Missing],
        reading: &Reading,
    ) -> Result<Self> {
        let options = reading.options;
        let categories = source.categorical.iter().map(|labels| {
            Category::learn(labels, source, usable, train, reading)
                .map_err(|e| e.with_key("categorical"))
        });
        let mut fitted = Self {
            revision: reading.revision,
            settings: settings::fixed_by_train(options),
            columns: source.inputs.columns().to_vec(),
            categories: categories.collect::<Result<_>>()?,
            decoding: Decoding::learn(source, usable, reading)?,
            texts: reading.texts().to_vec(),
            dtype: reading.dtype(),
            normalize: options.standardizes(),
            crop: options.crop.map(Size::sides).map(|crop| crop.map(|side| side as usize)),
            crop_padding: options.crop_padding as usize,
            target_names: reading.targets().to_vec(),
            classes,
            ..Self::default()
        };
        fitted.shape = fitted.shape_as(options.shape.as_deref())?;
        fitted.given_statistics = fitted.given(reading)?;
        if policies.contains(&Missing::Median) {
            fitted.medians = Some(fitted.input_medians(source, train, reading));
        }
        let has_columns = !fitted.columns.is_empty() && fitted.dtype == InputType::F32;
        if fitted.normalize || policies.contains(&Missing::Mean) || has_columns {
            fitted.statistics = Some(fitted.input_statistics(source, train, reading)?);
        }
        fitted.learn_targets(source, train, reading)?;
        let taken = [(INPUT, fitted.has_input()), (TARGET, fitted.task.is_some())];
        match taken
            .iter()
            .find(|(name, is_taken)| *is_taken && fitted.texts.iter().any(|it| it == name))
        {
            Some((name, _)) => {
                let message =
                    format!("`{name}` is a field already; spell the column in capitals here");
                Err(DataError::at_key("text", message))
            }
            None => Ok(fitted),
        }
    }

    /// With one entry for each part of a sample.
    fn given(&self, reading: &Reading) -> Result<Option<Statistics>> {
        let Some(given) = reading.options.given_statistics() else { return Ok(None) };
        let (count, parts) = (given.mean.len(), self.width_and_parts().1);
        if count != 1 && count != parts {
            let what = if self.decoding.shape.len() > 2 { "channel(s)" } else { "value(s)" };
            let message = format!("`normalize` has {count} means, but a sample has {parts} {what}");
            return Err(DataError::at_key("normalize", message));
        }
        let [mean, std] = [given.mean, given.std].map(|values| values.repeat(parts / count));
        Ok((parts > 0).then_some(Statistics { mean, std }))
    }

    fn shape_as(&self, asked: Option<&[u32]>) -> Result<Vec<usize>> {
        let one_hot: usize = self.categories.iter().map(|category| category.shares.len()).sum();
        let mut natural = self.decoding.shape.clone();
        natural[0] += one_hot;
        let shape =
            asked.map_or(natural.clone(), |asked| asked.iter().map(|&s| s as usize).collect());
        match (limits::values_in(&natural), limits::values_in(&shape)) {
            (Some(has), Some(needs)) if has == needs => Ok(shape),
            (Some(has), _) => {
                let message =
                    format!("a sample has {has} values, which don't fill the shape {shape:?}");
                Err(DataError::at_key("shape", message))
            }
            (None, _) => {
                let most = limits::VALUES_PER_SAMPLE;
                Err(DataError::new(format!(
                    "a sample of {natural:?} is past the limit of {most} values"
                )))
            }
        }
    }

    /// A sample's number of values, and how many parts of it have statistics of their own.
    fn width_and_parts(&self) -> (usize, usize) {
        let shape = &self.decoding.shape;
        let width = shape.iter().product();
        (width, if shape.len() > 2 { shape[0] } else { width })
    }

    /// None for image files, which lack no value.
    fn input_medians(&self, source: &Source, train: &Rows, reading: &Reading) -> Vec<f64> {
        let Inputs::Numbers(numbers) = &source.inputs else { return Vec::new() };
        let (mut parts, mut values) = (vec![Vec::new(); self.width_and_parts().1], Vec::new());
        let per_part = (numbers.width() / parts.len().max(1)).max(1);
        for (count, row) in
            train.evenly_spaced(VALUES_FOR_MEDIANS.div_ceil(numbers.width().max(1))).enumerate()
        {
            reading.tick(count);
            numbers.read(row, &mut values);
            for (part, values) in parts.iter_mut().zip(values.chunks(per_part)) {
                part.extend(values.iter().filter(|value| value.is_finite()));
            }
        }
        parts.into_iter().map(median).collect()
    }

    /// What stands in for a missing value in each part of a sample, under that policy.
    pub(crate) fn fill(&self, policy: Missing) -> Option<&[f64]> {
        match policy {
            Missing::Mean => self.statistics.as_ref().map(|statistics| &statistics.mean[..]),
            Missing::Median => self.medians.as_deref(),
            Missing::Error | Missing::Drop => None,
        }
    }

    fn input_statistics(
        &self,
        source: &Source,
        train: &Rows,
        reading: &Reading,
    ) -> Result<Statistics> {
        let (width, parts) = self.width_and_parts();
        let mut moments = Moments::new(parts, width);
        if let Inputs::Numbers(numbers) = &source.inputs
            && let Some(table) = numbers.as_table()
        {
            for start in (0..train.len()).step_by(ROWS_PER_BLOCK) {
                reading.tick(start);
                let block = start..train.len().min(start + ROWS_PER_BLOCK);
                moments.add_table(table, block.map(|index| train.get(index)));
            }
        } else if let Some(images) = source.inputs.images() {
            let rows = images.some_of(train, IMAGES_FOR_STATISTICS);
            let read = |index: usize| {
                (reading.progress)();
                let mut values = Vec::new();
                match self.decoding.read(&source.inputs, rows[index], &mut values) {
                    Err(error) if error.is_bad_sample && reading.skips() => Ok(None),
                    read => read.map(|()| Some(values)),
                }
            };
            let add = |values: Option<Vec<f32>>| {
                values.iter().for_each(|it| moments.add(it));
                Ok(())
            };
            threads::in_order(rows.len(), read, add)?;
        } else {
            let mut values = Vec::new();
            for (count, row) in train.iter().enumerate() {
                reading.tick(count);
                self.decoding.read(&source.inputs, row, &mut values)?;
                moments.add(&values);
            }
        }
        if let (Missing::Median, Some(medians)) = (reading.options.missing, &self.medians) {
            moments.fill_with(medians);
        }
        moments.finish().map_err(|part| {
            let what =
                self.columns.get(part).map_or(format!("feature {part}"), |name| quoted(name));
            let message =
                format!("{what} has no value in any training row; leave it out with `features`");
            DataError::in_file(&source.origin.path, message)
        })
    }

    /// What its targets come to. Those with the images' height and width are resized with them.
    pub(crate) fn target_shape_in(&self, source: &Source) -> Result<Option<Vec<usize>>> {
        let plane = self.decoding.shape.last_chunk::<2>().map_or(&[][..], |plane| plane);
        let shape = match (&source.targets, &source.masks) {
            (_, Some(_)) if self.shape != self.decoding.shape => {
                return Err(DataError::at_key("shape", "images with masks keep their shape"));
            }
            (Targets::None, None) => return Ok(None),
            (Targets::Labels(_), Some(_)) => return Ok(Some(plane.to_vec())),
            (_, Some(_)) => return Ok(Some([&[1], plane].concat())),
            (Targets::Labels(labels), None) => &labels.shape,
            (Targets::Numbers(numbers), None) => &numbers.shape,
        };
        match (shape.split_last_chunk::<2>(), &source.inputs) {
            (Some((outer, own)), Inputs::Numbers(images))
                if self.decoding.resize.is_some()
                    && Some(own) == images.shape.last_chunk()
                    && self.shape == self.decoding.shape =>
            {
                Ok(Some([outer, plane].concat()))
            }
            (Some(_), _) if self.decoding.resize.is_some() => {
                let message = format!("targets of {shape:?} can't be resized with the images");
                Err(DataError::at_key("resize", message))
            }
            _ => Ok(Some(shape.clone())),
        }
    }

    fn learn_targets(&mut self, source: &Source, train: &Rows, reading: &Reading) -> Result<()> {
        self.task = match &source.targets {
            Targets::None => reading.task.filter(|_| source.masks.is_some()),
            Targets::Labels(_) => Some(Task::Classification),
            Targets::Numbers(_) => reading.task.or(Some(Task::Regression)),
        };
        self.target_shape = self.target_shape_in(source)?.unwrap_or_default();
        if let (None, Some(task)) = (reading.task, self.task) {
            let task =
                if task == Task::Classification { "classes" } else { "numbers to regress on" };
            reading.note(format!("took the targets for {task}; `task` says otherwise"));
        }
        if !reading.options.normalize_target {
            return Ok(());
        }
        let refusal = |message| DataError::at_key("normalize_target", message);
        let (Targets::Numbers(numbers), Some(Task::Regression), 1) =
            (&source.targets, self.task, self.target_shape.len())
        else {
            return Err(refusal("`normalize_target` is for regression on a row of numbers"));
        };
        let (mut moments, mut values) =
            (Moments::new(numbers.width(), numbers.width()), Vec::new());
        for row in train.iter() {
            numbers.read(row, &mut values);
            moments.add(&values);
        }
        self.target_statistics =
            Some(moments.finish().map_err(|_| refusal("a target has no values"))?);
        Ok(())
    }
}

impl Category {
    fn learn(
        labels: &Labels,
        source: &Source,
        usable: &Rows,
        train: &Rows,
        reading: &Reading,
    ) -> Result<Self> {
        let values = Vocabulary::fit(labels, usable, &source.origin, limits::CATEGORIES)?;
        if let Some(oddity) = values.oddity() {
            reading.note(format!("in {}, {oddity}", quoted(&labels.column)));
        }
        let numbers = values.number(labels, train, &source.origin, CATEGORY_ADVICE)?;
        let mut counts = vec![0.0; values.names.len()];
        let present = train.iter().map(|row| numbers[labels.code(row)]).filter(|&n| n != NO_NUMBER);
        present.for_each(|number| counts[number as usize] += 1.0);
        let total = counts.iter().sum::<f64>().max(1.0);
        let shares = counts.iter().map(|count| count / total).collect();
        Ok(Self { column: labels.column.clone(), values, shares })
    }
}
