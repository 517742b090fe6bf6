//! What happens to an attempt's files behind its back: its folder goes, or its data is rewritten.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use orchestrator_config::options::parts::SplitSource;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::{Attempt, Posting};
use crate::Update;

/// The files that workers may have mapped, as they were at the start.
pub struct Mapped(Vec<(PathBuf, fs::Metadata)>);

impl Mapped {
    pub fn of(posting: &Posting) -> Self {
        let data = posting.experiment.data.values().flat_map(|split| match split {
            SplitSource::Files(options) => [options.path.clone(), options.labels.clone()],
            _ => [None, None],
        });
        let mut paths =
            Vec::from_iter(data.flatten().chain(posting.equipment.libraries.values().cloned()));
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

impl Attempt<'_, '_> {
    /// If the run's folder is no longer the one that it began with: what to say of that.
    pub(super) fn lost_folder(&self) -> Option<Failure> {
        let (session, now) =
            (self.brief.session, self.brief.posting.trains().then(|| self.brief.session.folder())?);
        let (shown, saved) = (session.run_dir.path().display(), now.path().display());
        let message = if now != session.run_dir {
            format!(
                "the run's folder, {shown}, is gone or has become another's; the run is saved in {saved}"
            )
        } else if self.journal.is_some() && now.metrics().try_exists().is_ok_and(|exists| !exists) {
            format!("the run's files in {shown} were deleted; it is saved there again")
        } else {
            return None;
        };
        Some(Failure::new(FailureKind::Error, message))
    }

    /// Gives the folder that the run was saved in the rest of what `resume` needs.
    pub(super) fn restore_folder(&mut self) {
        let (session, folder) = (self.brief.session, self.brief.session.folder());
        let restore = || -> io::Result<()> {
            if !folder.experiment().exists() {
                folder.store_experiment(&session.experiment.to_toml())?;
            }
            if let Some(journal) = self.journal.as_ref().filter(|_| !folder.metrics().exists()) {
                journal.copy_to(&folder.metrics())?;
            }
            self.brief.posting.keep_model_in(&folder)
        };
        if let Err(error) = restore() {
            self.supervisor.tell(Update::Warning(format!("can't write {error}")));
        }
    }
}
