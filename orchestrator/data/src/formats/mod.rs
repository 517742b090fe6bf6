//! One reader per file format. All the files of a split give one [`Source`].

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
mod parts;
mod rows;
mod samples;
mod tables;
mod text;
mod webdataset;

use std::path::{Path, PathBuf};

use orchestrator_vocabulary::Task;

use crate::error::{DataError, Result};
use crate::reading::Reading;
use crate::source::{Inputs, Source, Targets, images};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Image,
    /// NPY or IDX.
    Array,
    Npz,
    Safetensors,
    Parquet,
    Tar,
    /// Delimited, or JSON Lines.
    Text,
}

pub(crate) fn read(reading: &Reading) -> Result<Source> {
    let paths = parts::expand(reading.options.path.iter().flat_map(|paths| paths.as_slice()))?;
    let images = match &paths[..] {
        [only] if only.is_dir() => folder::read(&reading.of_part(only))?,
        _ => None,
    };
    let mut source = match images {
        Some(source) => source,
        None => read_files(&parts::files(&paths, reading)?, reading)?,
    };
    without_other_images(&source.inputs, reading)?;
    if reading.trained.is_some() && reading.task.is_none() {
        (source.targets, source.masks) = (Targets::None, None);
    }
    let (key, message) = match (&source.targets, reading.task) {
        (_, Some(_)) if !source.has_targets() && !reading.targets_optional => (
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

/// The first file tells what kind all must be.
fn read_files(files: &[PathBuf], reading: &Reading) -> Result<Source> {
    let format = Format::of(&files[0])?;
    let reading = &reading.of_part(if let [only] = files { only } else { reading.path });
    if !matches!(format, Format::Image | Format::Array) {
        let has_labels = reading.options.labels.is_some();
        reading.without("this format; use `target`", &[("labels", has_labels)])?;
    }
    match format {
        Format::Image => folder::read_files(files, reading),
        Format::Array => samples::read(files, reading),
        Format::Npz | Format::Safetensors => archive::read(files, reading),
        Format::Parquet | Format::Tar | Format::Text => {
            match tables::read(files, format, reading) {
                Err(_) if images::looks_like_image(&files[0], &content::head(&files[0])?) => {
                    folder::read_files(files, reading)
                }
                read => read,
            }
        }
    }
}

impl Format {
    /// The content tells it; only safetensors, which has no signature, needs its extension.
    fn of(path: &Path) -> Result<Self> {
        let head = content::head(path)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let signature = head.get(257..263).unwrap_or_default();
        Ok(match &head[..] {
            _ if images::is_image(path) => Self::Image,
            _ if head.starts_with(npy::MAGIC) || idx::is_idx(&head) => Self::Array,
            _ if extension == "safetensors" => Self::Safetensors,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Npz,
            [b'P', b'A', b'R', b'1', 0..=0x1f, ..] => Self::Parquet,
            _ if extension == "tar" || (signature.starts_with(b"ustar") && head.contains(&0)) => {
                Self::Tar
            }
            _ if ["npy", "npz", "parquet"].iter().any(|binary| extension == *binary) => {
                let wrong = format!("doesn't start as a .{} file does", extension.display());
                return Err(DataError::in_file(
                    path,
                    if head.is_empty() { "is empty" } else { &wrong },
                ));
            }
            _ => Self::Text,
        })
    }

    /// That of a later part, which must be one of `fitting`, as the `first` is.
    fn among(fitting: &[Self], path: &Path, first: &Path) -> Result<Self> {
        Some(Self::of(path)?).filter(|format| fitting.contains(format)).ok_or_else(|| {
            let message = format!("is another kind of file than {}", first.display());
            DataError::in_file(path, message)
        })
    }
}

/// [`Reading::without`] the keys for images that `inputs` aren't.
fn without_other_images(inputs: &Inputs, reading: &Reading) -> Result<()> {
    let (what, used): (_, &[_]) = match inputs {
        Inputs::Images(images) if images.packed().is_some() => {
            ("images inside a file", &["verify_images", "on_bad_sample"])
        }
        Inputs::Images(_) if reading.options.image.is_none() => {
            ("a folder of images", &["verify_images", "on_bad_sample"])
        }
        Inputs::Images(_) => {
            ("a table of image files", &["verify_images", "on_bad_sample", "image_root"])
        }
        Inputs::Numbers(numbers) if numbers.shape.len() > 2 => ("an array", &["layout"]),
        Inputs::Numbers(_) => ("samples that aren't images", &[]),
    };
    let keys = [
        ("layout", reading.options.layout.is_some()),
        ("image_root", reading.options.image_root.is_some() && reading.options.mask.is_none()),
        ("verify_images", reading.options.verify_images),
        ("on_bad_sample", reading.skips()),
    ];
    reading.without(what, &keys.map(|(key, is_given)| (key, is_given && !used.contains(&key))))
}
