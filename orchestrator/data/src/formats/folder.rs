//! A folder of images: a folder per class inside it, or only images, without targets.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{DataError, Result, quoted, quoted_list};
use crate::reading::Reading;
use crate::source::{Images, Inputs, Interner, Origin, Source, Store, Targets, Texts, images};

const SYSTEM_FILES: &[&str] = &["thumbs.db", "desktop.ini", "__macosx", "@eadir"];

#[derive(Default)]
struct Listing {
    /// From the root, with `/` between folders.
    images: Vec<String>,
    bytes: u64,
    others: Vec<String>,
    /// The folders being walked, which a link must not lead back to.
    inside: Vec<PathBuf>,
}

/// Nothing if it holds no images, or is Spark's.
pub(super) fn read(reading: &Reading) -> Result<Option<Source>> {
    let mut listing = Listing::default();
    listing.walk(reading.path, "", reading)?;
    let Listing { images, bytes, others, .. } = listing;
    if images.is_empty()
        || others.iter().any(|name| name == "_SUCCESS") && reading.options.target.is_some()
    {
        return Ok(None);
    }
    reading.without_columns("a folder of images")?;
    reading.without("a folder of images", &[("labels", reading.options.labels.is_some())])?;
    let names_target = reading.options.target.is_some() && !reading.targets_optional;
    reading.without(
        "a folder of images, whose folders are its classes",
        &[("target", names_target)],
    )?;
    if !others.is_empty() {
        reading.note(format!("passed over what holds no image: {}", quoted_list(&others)));
    }
    source(reading.path, &images, bytes, reading).map(Some)
}

/// `images` are named from the `root`, in which each folder is a class.
fn source(root: &Path, images: &[String], bytes: u64, reading: &Reading) -> Result<Source> {
    let class_of = |image: &'_ String| image.split_once('/').map(|(class, _)| class.to_owned());
    let targets = match images.iter().find(|image| !image.contains('/')) {
        None => Targets::Labels(Interner::plain("folder", images.iter().filter_map(class_of))),
        Some(loose) if images.iter().any(|image| image.contains('/')) => {
            return Err(reading.fault(format!("{} is outside the classes' folders", quoted(loose))));
        }
        Some(_) => Targets::None,
    };
    let names: Texts = images.iter().collect();
    let mut ids: Texts = images.iter().filter_map(|image| image.rsplit('/').next()).collect();
    if let Some((first, _)) = ids.repeated() {
        reading.note(format!(
            "file names such as {} repeat, so ids include the folder",
            quoted(ids.get(first))
        ));
        ids = names.clone();
    }
    let inputs = Inputs::Images(Images { store: Store::Files { root: root.into(), names }, bytes });
    Ok(Source { ids: Some(ids), ..Source::new(Origin::of_one(reading.path), inputs, targets) })
}

/// Image files, as if they were all that the nearest folder around them held.
pub(super) fn read_files(files: &[PathBuf], reading: &Reading) -> Result<Source> {
    reading.without_columns("an image")?;
    let holds_all = |folder: &&Path| files.iter().all(|file| file.starts_with(folder));
    let root = files[0].ancestors().skip(1).find(holds_all).unwrap_or(Path::new(""));
    let name = |file: &PathBuf| file.strip_prefix(root).unwrap_or(file).to_string_lossy().into();
    let bytes = files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    source(root, &Vec::from_iter(files.iter().map(name)), bytes, reading)
}

impl Listing {
    fn walk(&mut self, folder: &Path, prefix: &str, reading: &Reading) -> Result<()> {
        let unreadable =
            |path: &Path, error| DataError::in_file(path, format!("can't be read: {error}"));
        let real = folder.canonicalize().map_err(|error| unreadable(folder, error))?;
        if self.inside.contains(&real) {
            return Err(DataError::in_file(folder, "is a link to a folder that holds it"));
        }
        self.inside.push(real);
        let names = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(|error| unreadable(folder, error))?;
        names.sort();
        for name in names {
            reading.tick(self.images.len());
            let path = folder.join(&name);
            let name =
                name.to_str().ok_or_else(|| DataError::in_file(&path, "its name is not UTF-8"))?;
            let lower = name.to_lowercase();
            if name.starts_with('.') || SYSTEM_FILES.contains(&&lower[..]) {
                continue;
            }
            let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, error))?;
            let (name, before) = (format!("{prefix}{name}"), self.images.len());
            if metadata.is_dir() {
                self.walk(&path, &format!("{name}/"), reading)?;
            } else if metadata.is_file() && images::is_sample(&path, reading.revision) {
                self.bytes += metadata.len();
                self.images.push(name.clone());
            }
            if self.images.len() == before {
                self.others.push(name);
            }
        }
        self.inside.pop();
        Ok(())
    }
}
