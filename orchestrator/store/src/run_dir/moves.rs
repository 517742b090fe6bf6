//! Run folders that are moved or deleted, between commands or under one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::Source;
use orchestrator_config::seed;

use super::{NODES_LOCK, RunDir, WORKERS_LOCK};
use crate::files::replace_file;

impl RunDir {
    /// Where the folder was when its experiment was written.
    pub(super) fn location(&self) -> PathBuf {
        self.0.join("location")
    }

    /// Writes the experiment, whose paths are absolute, and what it takes to follow them later.
    pub fn store_experiment(&self, text: &str) -> io::Result<()> {
        replace_file(&self.experiment(), text)?;
        replace_file(&self.location(), &format!("{}\n", self.0.display()))
    }

    /// Takes `source` for the experiment that this folder stores: it has the run's own model, and
    /// finds the files that have moved with the folder.
    pub fn adopt(&self, mut source: Source) -> Source {
        if let Some(earlier) = self.earlier_location() {
            source.follow_move(&earlier, self.path());
        }
        source.with_kept_model(self.kept_model())
    }

    /// The first release said it only in the result.
    fn earlier_location(&self) -> Option<PathBuf> {
        let in_result = || {
            let result: serde_json::Value =
                serde_json::from_slice(&fs::read(self.result()).ok()?).ok()?;
            Some(result["run_dir"].as_str().or(result["sweep_dir"].as_str())?.to_owned())
        };
        let text = fs::read_to_string(self.location()).ok().or_else(in_result)?;
        Some(text.trim_end_matches('\n').into())
    }

    /// Where the holder of the workers' `lock` may write now: here, or wherever this folder was
    /// moved. If it was deleted, another run may have its name, so that is a new folder nearby,
    /// which all holders of the lock find alike.
    #[must_use]
    pub fn held_with(&self, lock: Option<&File>) -> Self {
        let Some(lock) = lock.filter(|lock| !self.has_lock(lock)) else { return self.clone() };
        let link = fs::read_link(format!("/proc/self/fd/{}", lock.as_raw_fd())).ok();
        let moved = link.and_then(|path| Self::at(path.parent()?).ok());
        moved.filter(|moved| moved.has_lock(lock)).unwrap_or_else(|| self.replacement(lock))
    }

    /// An open file's number is given to no other. A disk that doesn't answer proves nothing.
    fn has_lock(&self, lock: &File) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let own = lock.metadata().map(identity).ok();
        [WORKERS_LOCK, NODES_LOCK].iter().any(|name| match fs::metadata(self.0.join(name)) {
            Ok(file) => Some(identity(file)) == own,
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        })
    }

    fn replacement(&self, lock: &File) -> Self {
        let marks =
            |file: fs::Metadata| [file.ino(), file.mtime() as u64, file.mtime_nsec() as u64];
        let tag = seed::derive(0, "rescued", &lock.metadata().map_or([0; 3], marks)) as u32;
        let name =
            format!("{}-rescued-{tag:08x}", self.0.file_name().unwrap_or_default().display());
        let parents = self.0.ancestors().skip(1).map(Path::to_owned);
        let nearest = parents.clone().find(|parent| parent.is_dir());
        let temporary = [std::env::temp_dir()];
        let mut known = parents.chain(temporary.clone()).map(|parent| parent.join(&name));
        let mut new = nearest.into_iter().chain(temporary).map(|parent| parent.join(&name));
        let found = known.find(|path| path.is_dir());
        let found =
            found.or_else(|| new.find(|path| fs::create_dir(path).is_ok() || path.is_dir()));
        Self(found.unwrap_or_else(|| self.0.with_file_name(name)))
    }
}
