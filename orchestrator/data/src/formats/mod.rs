//! One reader per file format, each giving a [`Source`].

mod archive;
mod array;
mod content;
mod csv;
mod folder;
mod header;
mod idx;
mod jsonl;
mod npy;
mod parquet;
mod rows;
mod samples;
mod text;

use orchestrator_vocabulary::Task;

use crate::error::Result;
use crate::reading::Reading;
use crate::source::{Inputs, Source, Targets, images};

pub(crate) fn read(reading: &Reading) -> Result<Source> {
    let mut source =
        if reading.path.is_dir() { folder::read(reading)? } else { read_file(reading)? };
    without_other_images(&source.inputs, reading)?;
    if reading.trained.is_some() && reading.task.is_none() {
        source.targets = Targets::None;
    }
    let (key, message) = match (&source.targets, reading.task) {
        (Targets::None, Some(_)) if !reading.targets_optional => (
            "target",
            "has no targets; name their column or array with `target`, or their file with \
             `labels`, or give images a folder per class",
        ),
        (Targets::Labels(_), Some(Task::Regression | Task::Multilabel)) => {
            ("task", "its targets are class names, so the task must be classification")
        }
        _ => return Ok(source),
    };
    Err(reading.fault(message).with_key(key))
}

/// The content tells the format; only safetensors, which has no signature, needs its extension.
fn read_file(reading: &Reading) -> Result<Source> {
    let stored = content::as_stored(reading.path)?;
    if images::is_image(reading.path) {
        return folder::read_single(stored.len() as u64, reading);
    }
    let first = |rows| idx::open_first(&stored, rows, "data", reading.progress);
    if let Some(numbers) = reading.first_rows.and_then(first) {
        return samples::read_single(array::Array::Numbers(numbers), reading);
    }
    let bytes = content::unpacked(stored, reading.path, reading.progress)?;
    if let Some(array) = samples::open(&bytes, "data") {
        return samples::read_single(array.map_err(|fault| reading.fault(fault))?, reading);
    }
    reading
        .without("this format; use `target`", &[("labels", reading.options.labels.is_some())])?;
    let extension = reading.path.extension().unwrap_or_default().to_ascii_lowercase();
    match &bytes[..] {
        _ if extension == "safetensors" => archive::read_safetensors(&bytes, reading),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => archive::read_npz(&bytes, reading),
        [b'P', b'A', b'R', b'1', 0..=0x1f, ..] => {
            reading.without_text("Parquet")?;
            parquet::read(&bytes, reading)
        }
        [] => Err(reading.fault("is empty")),
        _ if ["npy", "npz", "parquet"].iter().any(|binary| extension == *binary) => {
            Err(reading.fault(format!("doesn't start as a .{} file does", extension.display())))
        }
        _ => {
            let text = match text::decode(&bytes, reading) {
                Err(_) if images::looks_like_image(reading.path, &bytes) => {
                    return folder::read_single(bytes.len() as u64, reading);
                }
                text => text?,
            };
            if jsonl::is_json(&text) || extension == "jsonl" || extension == "ndjson" {
                reading.without_delimiters("JSON Lines")?;
                jsonl::read(&text, reading)
            } else {
                csv::read(&text, reading)
            }
        }
    }
}

/// [`Reading::without`] the keys for images that `inputs` aren't.
fn without_other_images(inputs: &Inputs, reading: &Reading) -> Result<()> {
    let (what, used): (_, &[_]) = match inputs {
        Inputs::Images(_) if reading.path.is_dir() => ("a folder of images", &["verify_images"]),
        Inputs::Images(_) => ("a table of image files", &["verify_images", "image_root"]),
        Inputs::Numbers(numbers) if numbers.shape.len() > 2 => ("an array", &["layout"]),
        Inputs::Numbers(_) => ("samples that aren't images", &[]),
    };
    let keys = [
        ("layout", reading.options.layout.is_some()),
        ("image_root", reading.options.image_root.is_some()),
        ("verify_images", reading.options.verify_images),
    ];
    reading.without(what, &keys.map(|(key, is_given)| (key, is_given && !used.contains(&key))))
}
