//! The file that a first-party model is loaded from. It holds the model's code, so a run keeps a
//! copy: exporting it again, or moving it, must not change what the run's weights compute.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Source};
use orchestrator_store::files::naming;
use orchestrator_store::run_dir::RunDir;

use super::digests::digest;

pub struct ModelFile {
    /// Once there is a copy, that; and it stays open, so that it outlives its folder.
    loaded: RefCell<(PathBuf, Option<File>)>,
    pub digest: u64,
}

impl ModelFile {
    /// `None` too for a file that can't be read, which the model then refuses in its own words.
    pub fn find(
        source: &Source,
        experiment: &Experiment,
        warn: impl FnOnce(String),
    ) -> Option<Self> {
        let named = experiment.model_file()?;
        let digest_of = |path: &PathBuf| path.is_file().then(|| digest(path, 0).ok()).flatten();
        let kept = source.kept_model();
        let path = kept.clone().filter(|kept| kept.exists()).unwrap_or_else(|| named.clone());
        let digest = digest_of(&path)?;
        if path != named && digest_of(&named).is_some_and(|now| now != digest) {
            let named = named.display();
            warn(format!(
                "{named} has changed since the run began, so the run's own copy is used; `--set \
                 model.path={named}` takes the new one"
            ));
        } else if path == named && kept.is_some_and(|kept| is_newer_than_run(&named, &kept)) {
            warn(format!(
                "{} is newer than the run, which has no copy of it, so it may not be the model \
                 that was trained",
                named.display()
            ));
        }
        Some(Self { loaded: RefCell::new((path, None)), digest })
    }

    pub fn path(&self) -> PathBuf {
        self.loaded.borrow().0.clone()
    }

    /// Copies it into the run's folder, unless it is there. Later attempts load the copy.
    pub fn keep_in(&self, run_dir: &RunDir) -> io::Result<()> {
        let (kept, mut loaded) = (run_dir.kept_model(), self.loaded.borrow_mut());
        let is_it = |path: &_| digest(path, 0).is_ok_and(|found| found == self.digest);
        if !is_it(&kept) {
            let (path, open) = &*loaded;
            let mut original = open
                .as_ref()
                .map_or_else(|| File::open(path), File::try_clone)
                .map_err(naming(path))?;
            let mut copy =
                tempfile::Builder::new().prefix(".model-").tempfile_in(run_dir.path())?;
            original
                .rewind()
                .and_then(|()| io::copy(&mut original, &mut copy))
                .map_err(naming(&kept))?;
            if !is_it(copy.path()) {
                return Err(naming(path)(io::Error::other(
                    "it changed while the run was starting",
                )));
            }
            fs::set_permissions(&copy, original.metadata()?.permissions())?;
            copy.as_file().sync_data()?;
            copy.persist(&kept)?;
        }
        *loaded = (kept.clone(), Some(File::open(&kept)?));
        Ok(())
    }
}

fn is_newer_than_run(model: &Path, kept: &Path) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let run = kept.parent().and_then(|folder| modified(&RunDir::at(folder).ok()?.experiment()));
    run.is_some_and(|run| modified(model) > Some(run))
}
