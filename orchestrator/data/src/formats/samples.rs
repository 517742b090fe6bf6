//! Making samples of arrays, whichever format held them.

use std::path::{Path, PathBuf};

use orchestrator_config::options::data::{InputType, Layout};
use orchestrator_vocabulary::Task;

use super::array::Array;
use super::{Format, content, idx, npy, parts};
use crate::error::{DataError, Result, quoted};
use crate::limits;
use crate::reading::Reading;
use crate::source::{Inputs, Interner, Kind, Labels, Numbers, Origin, Source, Targets};

fn open(path: &Path, name: &str, reading: &Reading) -> Result<Array> {
    let bytes = content::whole(path, reading.progress)?;
    let array = match bytes.starts_with(npy::MAGIC) {
        true => Some(npy::open(&bytes, name)),
        false => idx::open(&bytes, name).map(|numbers| numbers.map(Array::Numbers)),
    };
    array
        .unwrap_or(Err("is neither NPY nor IDX".into()))
        .map_err(|why| DataError::in_file(path, why))
}

/// Their arrays as one, and each one's length.
fn open_all(files: &[PathBuf], name: &str, reading: &Reading) -> Result<(Array, Vec<usize>)> {
    let mut parts = Vec::new();
    for file in files {
        if *file != files[0] {
            Format::among(&[Format::Array], file, &files[0])?;
        }
        parts.push((&**file, open(file, name, reading)?));
    }
    let lengths = parts.iter().map(|(_, array)| array.len()).collect();
    Ok((Array::join(name, parts)?, lengths))
}

/// Files of labels pair with those of the inputs if they are as many.
fn read_labels(
    paths: &[PathBuf],
    inputs: (&[PathBuf], &[usize]),
    reading: &Reading,
) -> Result<Array> {
    let files = parts::files(&parts::expand(paths)?, reading)?;
    let (labels, lengths) = open_all(&files, "labels", reading)?;
    let pairs = (0..files.len()).filter(|_| files.len() == inputs.0.len());
    let pairs = pairs.map(|at| (&*files[at], lengths[at], &*inputs.0[at], inputs.1[at]));
    let whole = (&*paths[0], labels.len(), reading.path, inputs.1.iter().sum());
    match pairs.chain([whole]).find(|(_, labels, _, samples)| labels != samples) {
        Some((path, labels, other, samples)) => Err(DataError::in_file(
            path,
            format!("has {labels} labels, but {} has {samples} samples", other.display()),
        )),
        None => Ok(labels),
    }
}

/// One array of inputs, whose targets are in the files that `labels` names.
pub(super) fn read(files: &[PathBuf], reading: &Reading) -> Result<Source> {
    reading.without_columns("a single array")?;
    let first = match (files, reading.first_rows) {
        ([only], Some(rows)) => {
            idx::open_first(&content::as_stored(only)?, rows, "data", reading.progress)
        }
        _ => None,
    };
    let (inputs, lengths) = match first {
        Some(numbers) => (Array::Numbers(numbers.clone()), vec![numbers.len]),
        None => open_all(files, "data", reading)?,
    };
    let labels = reading.options.labels.as_ref();
    let labels = labels.map(|paths| read_labels(paths.as_slice(), (files, &lengths), reading));
    let labels = labels.transpose().map_err(|error| error.with_key("labels"))?;
    if labels.is_none() && !reading.targets_optional {
        let is_given = reading.options.target.is_some();
        reading.without(
            "a single array; name the targets' file with `labels`",
            &[("target", is_given)],
        )?;
    }
    let origin = Origin::new(reading.path, files, lengths.into_iter());
    source(origin, inputs, labels.map(|labels| ("labels", labels)), reading)
}

/// The arrays must be equally long.
pub(super) fn source(
    origin: Origin,
    inputs: Array,
    targets: Option<(&str, Array)>,
    reading: &Reading,
) -> Result<Source> {
    let Array::Numbers(inputs) = inputs else {
        return Err(reading.fault("the inputs are text, not numbers"));
    };
    let inputs = Inputs::Numbers(as_inputs(inputs, reading)?);
    let targets = targets.map(|(name, array)| as_targets(name, array, reading)).transpose()?;
    Ok(Source::new(origin, inputs, targets.unwrap_or(Targets::None)))
}

/// Bytes with a height and a width are images, which models get as `[channels, height, width]`.
fn as_inputs(mut numbers: Numbers, reading: &Reading) -> Result<Numbers> {
    numbers.is_pixels = reading.dtype() == InputType::F32
        && numbers.kind == Kind::U8
        && matches!(numbers.shape.len(), 2 | 3);
    let is_channels = |size| matches!(size, 1 | 3 | 4);
    match (&numbers.shape[..], reading.options.layout) {
        ([], _) => numbers.shape.push(1),
        ([_, _], _) if numbers.is_pixels => numbers.shape.insert(0, 1),
        ([_, _, _, ..], Some(Layout::ChannelsLast)) => numbers.move_channels_first(),
        (&[first, _, last], None) if is_channels(last) && numbers.is_pixels => {
            if is_channels(first) {
                let message = format!(
                    r#"images of {:?} could have their channels at either end; set layout = "channels_first" or "channels_last""#,
                    numbers.shape
                );
                return Err(reading.fault(message).with_key("layout"));
            }
            reading
                .note(format!("took images of {:?} for height, width and channels", numbers.shape));
            numbers.move_channels_first();
        }
        _ => {}
    }
    Ok(numbers)
}

fn as_targets(name: &str, array: Array, reading: &Reading) -> Result<Targets> {
    let Array::Numbers(mut numbers) = array else {
        return Ok(Targets::Labels(Interner::plain(name, array.texts())));
    };
    let is_classification = reading.task == Some(Task::Classification);
    let is_row = numbers.shape.len() == 1 && numbers.width() > 1;
    let may_be_classes =
        reading.task.is_none() && !is_row && (numbers.width() == 1 || !numbers.kind.is_float());
    if is_classification || may_be_classes {
        match Labels::in_array(&numbers, &|row| reading.tick(row)) {
            Some(labels) if is_classification || !labels.look_continuous() => {
                return Ok(Targets::Labels(labels));
            }
            None if is_classification => {
                return Err(reading.fault(format!(
                    "{} has more than {} classes",
                    quoted(name),
                    limits::CLASSES
                )));
            }
            _ => {}
        }
    }
    if numbers.shape.is_empty() {
        numbers.shape.push(1);
    }
    Ok(Targets::Numbers(numbers))
}
