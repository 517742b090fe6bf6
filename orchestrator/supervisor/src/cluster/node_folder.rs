//! The run folder as a node other than 0 has it. If it is node 0's own, the node adds only logs and
//! a last checkpoint. On another disk it also keeps what `resume` needs there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use orchestrator_config::experiment::Experiment;
use orchestrator_install::StartError;
use orchestrator_store::checkpoint::{Checkpoint, Manifest};
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::run_dir::RunDir;
use tempfile::{TempDir, TempPath};

use super::link::POLL;
use super::protocol::{LocalRun, Preparation};
use crate::claim::{deepest_existing, refuse_foreign};

pub struct NodeFolder {
    pub run_dir: RunDir,
    /// Of the nodes on a disk that node 0 doesn't see, the first to make this file is the owner.
    token: Option<TempPath>,
    is_owner: bool,
    /// For an owner that found no run: the deepest of its folders that was there before.
    existing: Option<PathBuf>,
    /// A job that saves nothing leaves nothing on such a disk.
    _scratch: Option<TempDir>,
    trains: bool,
}

impl NodeFolder {
    pub fn new(preparation: &Preparation, given: Option<&Path>) -> Result<Self, StartError> {
        let Preparation { trains, folder, token, .. } = preparation;
        let mut run_dir = RunDir::at(given.unwrap_or(folder)).map_err(StartError::because)?;
        let (token, existing) = (run_dir.path().join(token), deepest_existing(run_dir.path()));
        let scratch = (!trains && !token.exists()).then(tempfile::tempdir).transpose();
        let scratch = scratch.map_err(StartError::because)?;
        if let Some(scratch) = &scratch {
            run_dir = RunDir::at(scratch.path()).map_err(StartError::because)?;
        }
        let claim = || match fs::create_dir_all(run_dir.path())
            .and_then(|()| File::create_new(&token))
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && token.exists() => Ok(None),
            made => made.and_then(|_| TempPath::try_from_path(&token)).map(Some),
        };
        let token = if *trains { claim() } else { Ok(None) };
        let token = token.map_err(naming(run_dir.path())).map_err(StartError::because)?;
        let is_owner = token.is_some();
        if is_owner {
            refuse_foreign(&run_dir)?;
        }
        let existing = (is_owner && !run_dir.holds_run()).then_some(existing);
        Ok(Self { run_dir, token, is_owner, existing, _scratch: scratch, trains: *trains })
    }

    /// The workers of a killed command may still be saving it.
    pub fn local_run(&self, experiment: &Experiment) -> Option<LocalRun> {
        let deadline = Instant::now() + experiment.launch.patience() * 6;
        while self.is_owner && self.run_dir.is_held_by_nodes() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        let newest = self.is_owner.then(|| self.run_dir.checkpoints().newest_manifest())??;
        Some(LocalRun {
            folder: self.run_dir.path().to_owned(),
            run_id: fs::read_to_string(self.run_dir.id()).ok(),
            commit: newest.progress.commit,
        })
    }

    /// Where this node has the checkpoint that node 0 has at `path`.
    pub fn find(&self, path: &Path, manifest: &Manifest) -> Option<PathBuf> {
        let own = self.run_dir.checkpoints().path_of(manifest.progress.position.step);
        let is_it = |place: &PathBuf| {
            Checkpoint::open(place).is_ok_and(|found| found.manifest.is_same_state(manifest))
        };
        // A run's checkpoints belong together, in this node's folder.
        let elsewhere = std::path::absolute(path).ok().filter(|_| !self.trains);
        elsewhere.into_iter().chain([own]).find(is_it)
    }

    /// Node 0 has taken whatever was sound and newer than `start`; the rest would block a save.
    pub fn settle(
        &mut self,
        run_id: &str,
        start: Option<&Manifest>,
        experiment: &Experiment,
    ) -> io::Result<()> {
        self.token = None;
        if !self.is_owner {
            return Ok(());
        }
        let store = self.run_dir.checkpoints();
        let first = start.map(|manifest| manifest.progress.position.step);
        for step in store.steps().into_iter().filter(|step| Some(*step) > first) {
            store.set_aside(step)?;
        }
        start.into_iter().for_each(|newest| store.prune(newest, experiment.checkpoint.keep));
        replace_file(&self.run_dir.id(), run_id)
    }

    /// Once it is certain that the run goes on with this experiment.
    pub fn record(&mut self, experiment: &Experiment) -> io::Result<()> {
        self.existing = None;
        if self.is_owner {
            let metrics = self.run_dir.metrics();
            File::options().create(true).append(true).open(&metrics).map_err(naming(&metrics))?;
            self.run_dir.store_experiment(&experiment.to_toml())?;
        }
        Ok(())
    }
}

/// A run that never started leaves nothing behind.
impl Drop for NodeFolder {
    fn drop(&mut self) {
        self.token = None;
        if let Some(existing) = self.existing.as_ref().filter(|_| !self.run_dir.holds_run()) {
            self.run_dir.remove_unused(existing);
        }
    }
}
