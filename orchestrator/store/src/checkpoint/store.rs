//! A run's `checkpoints/` folder. A save is a transaction: write beside, sync, rename, then prune.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::manifest::Hashed;
use super::{Checkpoint, Contents, FORMAT, FROZEN_FILE, Manifest, OpenError, STATE_FILE};
use crate::files::{is_taken, naming};
use orchestrator_config::options::units::Keep;

/// Holds a checkpoint that is being written or deleted, and so never looks like one.
const SCRATCH: &str = ".unfinished";

/// Beside the folder. It is a file, since NFS shows a folder's lock to no other machine.
pub(crate) const SAVING_LOCK: &str = ".saving.lock";

/// Checkpoints' steps, each with its fault.
type Damaged = Vec<(u64, OpenError)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The loop's own save. It may be the best, so it is written even if a later step has been.
    Planned,
    /// After a failure, when another process may have saved already.
    Rescue,
}

#[derive(Clone, Debug)]
pub struct Store(PathBuf);

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path_of(&self, step: u64) -> PathBuf {
        self.0.join(format!("step-{step:08}"))
    }

    /// In ascending order, sound or not.
    pub fn steps(&self) -> Vec<u64> {
        let step = |entry: fs::DirEntry| {
            let step = entry.file_name().to_str()?.strip_prefix("step-")?.parse().ok()?;
            // A folder that someone named `step-5` isn't ours to load or prune.
            (entry.path() == self.path_of(step)).then_some(step)
        };
        let mut steps: Vec<u64> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(step).collect();
        steps.sort_unstable();
        steps
    }

    /// The newest checkpoint's manifest, without verifying its other files.
    pub fn newest_manifest(&self) -> Option<Manifest> {
        self.steps().into_iter().rev().find_map(|step| Manifest::read(&self.path_of(step)).ok())
    }

    /// The newest sound checkpoint, and the step and fault of each newer one.
    pub fn newest_sound(&self) -> Result<(Option<Checkpoint>, Damaged), OpenError> {
        let mut damaged = Vec::new();
        for step in self.steps().into_iter().rev() {
            match Checkpoint::open(&self.path_of(step)) {
                Ok(checkpoint) => return Ok((Some(checkpoint), damaged)),
                Err(error @ OpenError::Damaged { .. }) => damaged.push((step, error)),
                Err(error) => return Err(error),
            }
        }
        Ok((None, damaged))
    }

    /// Renames a damaged checkpoint, so that it is neither loaded nor lost.
    pub fn set_aside(&self, step: u64) -> io::Result<PathBuf> {
        let names = (1..).map(|attempt| self.0.join(format!("damaged-{attempt}-step-{step:08}")));
        let aside = names.into_iter().find(|path| !path.exists()).unwrap_or_default();
        fs::rename(self.path_of(step), &aside).map_err(naming(&aside))?;
        Ok(aside)
    }

    /// Clears up after a save that was cut short, unless another node is saving now.
    pub fn tidy(&self) {
        let turn = File::options().append(true).open(self.0.with_file_name(SAVING_LOCK));
        if !turn.as_ref().is_ok_and(is_taken) {
            self.clear_up();
        }
    }

    fn clear_up(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let replaced =
                name.to_str().and_then(|name| name.strip_prefix(".replaced-")?.parse().ok());
            replaced.into_iter().for_each(|step| self.clear_up_after(step));
        }
        let _ = fs::remove_dir_all(self.0.join(SCRATCH));
    }

    /// What a save of that step may have left.
    fn clear_up_after(&self, step: u64) {
        let (replaced, original) = (self.0.join(format!(".replaced-{step}")), self.path_of(step));
        let _ = if original.exists() {
            fs::remove_dir_all(replaced)
        } else {
            fs::rename(replaced, original)
        };
        let _ = fs::remove_dir_all(self.0.join(SCRATCH));
    }

    /// Gives the newest checkpoint's step, which is a later one if `contents` were already
    /// outdated. `advance` is called as bytes are written.
    pub fn save(
        &self,
        contents: &dyn Contents,
        occasion: Occasion,
        keep: Keep,
        advance: &dyn Fn(),
    ) -> io::Result<u64> {
        let (_turn, has_waited) = self.take_turn(advance);
        let manifest = contents.manifest();
        let newest = if occasion == Occasion::Planned {
            let step = manifest.progress.position.step;
            self.clear_up_after(step);
            Manifest::read(&self.path_of(step)).ok()
        } else {
            self.clear_up();
            self.newest_manifest()
        };
        // Nodes that have lost each other all save, and one of them is enough.
        let is_enough = |newest: &Manifest| {
            newest.progress.commit + u64::from(has_waited) > manifest.progress.commit
        };
        if let Some(newest) = newest.filter(is_enough) {
            return Ok(newest.progress.position.step);
        }
        self.write(manifest.clone(), contents, advance)?;
        self.prune(&manifest, keep);
        Ok(manifest.progress.position.step)
    }

    /// Takes in a checkpoint from another machine, if its files match its manifest.
    pub fn import(&self, contents: &dyn Contents) -> io::Result<()> {
        let _turn = self.take_turn(&|| {});
        self.clear_up();
        self.write(contents.manifest(), contents, &|| {})
    }

    /// Deletes all but the newest `keep`, and the best as `newest` knows it.
    pub fn prune(&self, newest: &Manifest, keep: Keep) {
        if keep.0.is_none() {
            return;
        }
        let best = Vec::from_iter(newest.progress.best.iter().flat_map(|best| best.steps()));
        let scratch = self.0.join(SCRATCH);
        for step in prunable(&self.steps(), keep, &best) {
            let _ = fs::rename(self.path_of(step), &scratch)
                .and_then(|()| fs::remove_dir_all(&scratch));
        }
    }

    fn write(
        &self,
        manifest: Manifest,
        contents: &dyn Contents,
        advance: &dyn Fn(),
    ) -> io::Result<()> {
        let (step, scratch) = (manifest.progress.position.step, self.0.join(SCRATCH));
        let written = write_folder(self, &scratch, manifest, contents, advance)
            .and_then(|()| self.publish(&scratch, step));
        self.clear_up_after(step);
        written.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("can't save {}: {error}", self.path_of(step).display()),
            )
        })
    }

    /// With no supervisor to keep order, one rank may start a save while another's still runs. A
    /// file system without locks does without; a folder that can't be made is reported by the
    /// save. Also gives whether it had to wait, during which the other's progress counts as its own.
    fn take_turn(&self, advance: &dyn Fn()) -> (Option<File>, bool) {
        if let (Ok(()), Some(run_dir)) = (fs::create_dir(&self.0), self.0.parent()) {
            let _ = File::open(run_dir).and_then(|run_dir| run_dir.sync_all());
        }
        let turn =
            File::options().create(true).append(true).open(self.0.with_file_name(SAVING_LOCK));
        let mut seen = None;
        while turn.as_ref().is_ok_and(is_taken) {
            let files = fs::read_dir(self.0.join(SCRATCH)).into_iter().flatten().flatten();
            let bytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
            if seen.replace(bytes) != Some(bytes) {
                advance();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        (turn.ok(), seen.is_some())
    }

    fn publish(&self, scratch: &Path, step: u64) -> io::Result<()> {
        let target = self.path_of(step);
        match renameat2(AT_FDCWD, scratch, AT_FDCWD, &target, RenameFlags::RENAME_EXCHANGE) {
            Ok(()) => {}
            Err(_) if !target.exists() => fs::rename(scratch, &target)?,
            // NFS can't swap. `tidy` brings the old one back if we die between the two renames.
            Err(Errno::EINVAL | Errno::ENOSYS | Errno::EOPNOTSUPP) => {
                fs::rename(&target, self.0.join(format!(".replaced-{step}")))?;
                fs::rename(scratch, &target)?;
            }
            Err(error) => return Err(error.into()),
        }
        File::open(&self.0)?.sync_all()
    }
}

/// Links the newest checkpoint's frozen parameters into `folder`, if they are these.
fn link_frozen(
    store: &Store,
    folder: &Path,
    manifest: &mut Manifest,
    contents: &dyn Contents,
    advance: &dyn Fn(),
) -> Option<()> {
    let newest = store.newest_manifest()?;
    let (theirs, step) = (newest.files.get(FROZEN_FILE)?, newest.progress.position.step);
    let ours = manifest.files.get(FROZEN_FILE).cloned().or_else(|| {
        let mut hashed = Hashed::new(Paced { file: io::sink(), advance });
        contents.write_file(FROZEN_FILE, &mut hashed).ok().map(|()| hashed.digest())
    })?;
    let file = Some(store.path_of(step).join(FROZEN_FILE)).filter(|_| ours == *theirs)?;
    fs::metadata(&file).ok().filter(|found| found.len() == ours.bytes)?;
    fs::hard_link(file, folder.join(FROZEN_FILE)).ok()?;
    manifest.files.insert(FROZEN_FILE.into(), ours);
    Some(())
}

fn write_folder(
    store: &Store,
    folder: &Path,
    mut manifest: Manifest,
    contents: &dyn Contents,
    advance: &dyn Fn(),
) -> io::Result<()> {
    // Not its parents: a run folder that was deleted must stay so.
    fs::create_dir(folder)?;
    for name in contents.file_names() {
        if name == FROZEN_FILE {
            manifest.format = FORMAT;
            if link_frozen(store, folder, &mut manifest, contents, advance).is_some() {
                continue;
            }
        }
        let mut out =
            BufWriter::new(Hashed::new(Paced { file: File::create(folder.join(&name))?, advance }));
        contents.write_file(&name, &mut out).map_err(naming(Path::new(&name)))?;
        let hashed =
            out.into_inner().map_err(|error| naming(Path::new(&name))(error.into_error()))?;
        hashed.inner.file.sync_all()?;
        if manifest
            .files
            .insert(name.clone(), hashed.digest())
            .is_some_and(|known| known != hashed.digest())
        {
            return Err(io::Error::other(format!("{name} doesn't match its checksum")));
        }
    }
    let mut state = File::create(folder.join(STATE_FILE))?;
    state.write_all(manifest.to_sealed_json()?.as_bytes())?;
    state.sync_all()?;
    File::open(folder)?.sync_all()
}

/// Writes in pieces, so that a slow disk can be told from a hung one.
struct Paced<'a, W> {
    file: W,
    advance: &'a dyn Fn(),
}

impl<W: Write> Write for Paced<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.advance)();
        self.file.write(&bytes[..bytes.len().min(4 << 20)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All but the newest `keep` and the best.
fn prunable(steps: &[u64], keep: Keep, best: &[u64]) -> Vec<u64> {
    let kept = keep.0.map_or(steps.len(), |keep| keep.get() as usize);
    steps.iter().rev().skip(kept).copied().filter(|step| !best.contains(step)).collect()
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;

    #[test]
    fn pruning_spares_the_newest_and_the_best() {
        let steps = [10, 20, 30, 40, 50];
        assert_eq!(prunable(&steps, Keep(NonZeroU32::new(2)), &[20]), [30, 10]);
        assert_eq!(prunable(&steps, Keep(NonZeroU32::new(1)), &[50]), [40, 30, 20, 10]);
        assert_eq!(prunable(&steps, Keep(None), &[]), [0; 0]);
    }

    #[test]
    fn a_checkpoint_caught_between_two_renames_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        for name in [".replaced-7", SCRATCH] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        let store = Store::new(folder.path().to_owned());
        store.tidy();
        assert_eq!(store.steps(), [7]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
