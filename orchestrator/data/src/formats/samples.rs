//! Making samples of arrays, whichever format held them.

use std::path::Path;

use bytes::Bytes;
use orchestrator_config::options::data::Layout;
use orchestrator_vocabulary::Task;

use super::array::Array;
use super::{content, idx, npy};
use crate::error::{DataError, Result, quoted};
use crate::limits;
use crate::reading::Reading;
use crate::source::{Inputs, Interner, Kind, Labels, Numbers, Source, Targets};

/// Nothing if `bytes` is neither NPY nor IDX.
pub(super) fn open(bytes: &Bytes, name: &str) -> Option<Result<Array, String>> {
    if bytes.starts_with(npy::MAGIC) {
        return Some(npy::open(bytes, name));
    }
    idx::open(bytes, name).map(|numbers| numbers.map(Array::Numbers))
}

/// One array of inputs, whose targets are in the file that `labels` names.
pub(super) fn read_single(inputs: Array, reading: &Reading) -> Result<Source> {
    reading.without_columns("a single array")?;
    let read_labels = |path: &Path| {
        let fault = |message| DataError::in_file(path, message);
        let bytes = content::unpacked(content::as_stored(path)?, path, reading.progress)?;
        let labels = open(&bytes, "labels")
            .unwrap_or(Err("is neither NPY nor IDX".into()))
            .map_err(fault)?;
        if labels.len() != inputs.len() {
            let (labels, samples) = (labels.len(), inputs.len());
            return Err(fault(format!(
                "has {labels} labels, but {} has {samples} samples",
                reading.path.display()
            )));
        }
        Ok(labels)
    };
    let labels = reading.options.labels.as_deref().map(read_labels).transpose();
    let labels = labels.map_err(|error: DataError| error.with_key("labels"))?;
    if labels.is_none() && !reading.targets_optional {
        let is_given = reading.options.target.is_some();
        reading.without(
            "a single array; name the targets' file with `labels`",
            &[("target", is_given)],
        )?;
    }
    source(inputs, labels.map(|labels| ("labels", labels)), reading)
}

/// The arrays must be equally long.
pub(super) fn source(
    inputs: Array,
    targets: Option<(&str, Array)>,
    reading: &Reading,
) -> Result<Source> {
    let Array::Numbers(inputs) = inputs else {
        return Err(reading.fault("the inputs are text, not numbers"));
    };
    let inputs = Inputs::Numbers(as_inputs(inputs, reading)?);
    let targets = targets.map(|(name, array)| as_targets(name, array, reading)).transpose()?;
    Ok(Source::new(reading.path, inputs, targets.unwrap_or(Targets::None)))
}

/// Bytes with a height and a width are images, which models get as `[channels, height, width]`.
fn as_inputs(mut numbers: Numbers, reading: &Reading) -> Result<Numbers> {
    numbers.is_pixels = numbers.kind == Kind::U8 && matches!(numbers.shape.len(), 2 | 3);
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
