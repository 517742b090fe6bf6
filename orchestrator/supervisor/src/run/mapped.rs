//! Noticing that a file which workers read in place was rewritten behind their backs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use orchestrator_config::options::data::SplitOptions;
use orchestrator_config::options::parts::SplitSource;

use super::launch::LaunchSpec;

/// The files that workers may have mapped, as they were at the start.
pub struct Mapped(Vec<(PathBuf, fs::Metadata)>);

impl Mapped {
    pub fn of(spec: &LaunchSpec) -> Self {
        let data = spec.experiment.data.values().filter_map(SplitSource::files);
        let libraries = spec.resources.libraries.values().cloned();
        let mut paths = Vec::from_iter(data.flat_map(SplitOptions::files).chain(libraries));
        paths.sort();
        paths.dedup();
        let look = |path: PathBuf| {
            fs::metadata(&path).ok().filter(fs::Metadata::is_file).map(|then| (path, then))
        };
        Self(paths.into_iter().filter_map(look).collect())
    }

    /// One that was replaced by another file is none of them: the old one stays mapped.
    pub fn rewritten(&self) -> impl Iterator<Item = &PathBuf> {
        let is_rewritten = |(path, then): &&(PathBuf, fs::Metadata)| {
            let marks = |file: &fs::Metadata| (file.len(), file.modified().ok());
            fs::metadata(path)
                .is_ok_and(|now| now.ino() == then.ino() && marks(&now) != marks(then))
        };
        self.0.iter().filter(is_rewritten).map(|(path, _)| path)
    }
}
