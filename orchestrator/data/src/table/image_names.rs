//! From what a table calls an image to its file. Published tables often leave out the extension
//! and the folder.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{quoted, quoted_list};
use crate::reading::Reading;
use crate::source::images::has_image_extension;

pub(super) struct ImageFinder {
    pub root: PathBuf,
    revision: u32,
    /// By folder, and then by the name without its extension: the extensions that it comes with.
    listed: HashMap<PathBuf, HashMap<OsString, Vec<String>>>,
}

impl ImageFinder {
    /// Without `image_root`, the images are beside the `table`, in a folder named after it, as
    /// `train/` is after `train.csv`, or beside its folder of parts. The `first` tells which.
    pub fn new(first: &str, table: &Path, reading: &Reading) -> Self {
        let at = |root: PathBuf| Self { root, revision: reading.revision, listed: HashMap::new() };
        let beside = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
        let roots = match &reading.options.image_root {
            // Masks are seldom among the images.
            Some(root) if reading.options.mask.is_some() => vec![root.clone(), beside(table)],
            Some(root) => vec![root.clone()],
            None => vec![beside(table), table.with_extension(""), beside(reading.path)],
        };
        let has_first = |root: &PathBuf| {
            Some(at(root.clone())).and_then(|mut it| it.find(first).is_ok().then_some(it))
        };
        roots.iter().find_map(has_first).unwrap_or_else(|| at(roots[0].clone()))
    }

    /// The file's name from the root, and its size.
    pub fn find(&mut self, name: &str) -> Result<(String, u64), String> {
        // A table made on Windows has backslashes between folders.
        let name = name.replace('\\', "/");
        if let Some(size) = self.size_of(&name) {
            return Ok((name, size));
        }
        let path = self.root.join(&name);
        let folder = path.parent().unwrap_or(&self.root);
        let images =
            self.listed.entry(folder.into()).or_insert_with(|| images_in(folder, self.revision));
        let extensions = path.file_name().and_then(|stem| images.get(stem)).into_iter().flatten();
        let names: Vec<_> = extensions.map(|extension| format!("{name}.{extension}")).collect();
        if names.len() > 1 {
            return Err(format!("{} could be any of {}", quoted(&name), quoted_list(&names)));
        }
        let found = names.into_iter().find_map(|name| self.size_of(&name).map(|size| (name, size)));
        found.ok_or_else(|| {
            let (name, root) = (quoted(&name), self.root.display());
            format!("there is no file {name} in {root}; `image_root` names the images' folder")
        })
    }

    fn size_of(&self, name: &str) -> Option<u64> {
        fs::metadata(self.root.join(name)).ok().filter(fs::Metadata::is_file).map(|file| file.len())
    }
}

fn images_in(folder: &Path, revision: u32) -> HashMap<OsString, Vec<String>> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths =
        entries.map(|entry| entry.path()).filter(|path| has_image_extension(path, revision));
    let parts = |path: PathBuf| {
        Some((path.file_stem()?.to_owned(), path.extension()?.to_string_lossy().into_owned()))
    };
    paths.sorted().filter_map(parts).into_group_map()
}
