//! Adding this command to the run's `provenance.json`.
//!
//! A new run has the file at once. A resumed one may yet be refused, and must then be left as it
//! was, so its file changes only when the workers are ready, which is before their first step.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::{env, fs, io};

use itertools::Itertools;
use orchestrator_config::experiment::{Experiment, Source, differences};
use orchestrator_install::Host;
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::Manifest;
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::provenance::{Git, Invocation, Provenance, SettingChange};
use orchestrator_store::result::{RunResult, Status};
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::secrets::without_secrets;
use xxhash_rust::xxh3::xxh3_64;

use super::git;
use crate::claim::Claim;

const PATCHES: &str = "patches";

pub struct Recorder {
    /// Git is asked while the workers load.
    pending: Option<JoinHandle<Record>>,
    record: Option<Record>,
    /// What the folder held before this command.
    stored: Option<Experiment>,
    is_new: bool,
    has_started: bool,
}

struct Record {
    earlier: Vec<Invocation>,
    /// Why the folder's file can't be read; it is set aside before it would be replaced.
    damage: Option<io::Error>,
    own: Invocation,
    patch: String,
}

impl Recorder {
    pub fn begin(claim: &Claim, source: &Source, experiment: &Experiment) -> Self {
        let (run_dir, is_new) = (claim.run_dir.clone(), claim.is_new);
        let stored = (!is_new).then(|| fs::read_to_string(run_dir.experiment()).ok()).flatten();
        let (base_dir, file) = (experiment.base_dir.clone(), source.path().to_owned());
        let pending = thread::spawn(move || {
            let record = Record::new(&run_dir, &base_dir, &file);
            // Whatever fails here is tried again, and then reported.
            let _ = is_new.then(|| record.save(&run_dir));
            record
        });
        let stored = stored.and_then(|text| Experiment::from_toml(&text).ok());
        Self { pending: Some(pending), record: None, stored, is_new, has_started: false }
    }

    /// For when the workers are ready; `describe` adds what they run with. A restart is part of the
    /// same invocation.
    pub fn start(
        &mut self,
        host: &mut dyn Host,
        run_dir: &RunDir,
        job: &Job,
        experiment: &Experiment,
        describe: impl FnOnce(&mut Invocation),
    ) {
        if std::mem::replace(&mut self.has_started, true) {
            return;
        }
        let manifest = job.clone().checkpoint_mut().and_then(|it| Manifest::read(it).ok());
        let trained = job.resume().and(manifest.as_ref()).map(|it| &it.origin.experiment);
        let before = trained.and_then(|text| Experiment::from_toml(text).ok());
        let before = before.or(self.stored.take());
        let Some(record) = self.record() else { return };
        record.own.step = manifest.map_or(0, |manifest| manifest.progress.position.step);
        record.own.changes = before.map(|before| changes(&before, experiment)).unwrap_or_default();
        describe(&mut record.own);
        record.save_or_warn(host, run_dir);
    }

    /// `folder` is where the run's files are now.
    pub fn finish(mut self, host: &mut dyn Host, folder: &RunDir, result: &RunResult) {
        let (is_new, has_started) = (self.is_new, self.has_started);
        let Some(record) = self.record() else { return };
        if result.status == Status::Invalid {
            if is_new {
                record.remove(folder);
            }
        } else if !has_started {
            record.own.step = result.steps;
            record.save_or_warn(host, folder);
        } else if !folder.provenance().exists() {
            record.save_or_warn(host, folder);
        }
    }

    fn record(&mut self) -> Option<&mut Record> {
        if let Some(pending) = self.pending.take() {
            self.record = pending.join().ok();
        }
        self.record.as_mut()
    }
}

impl Record {
    fn new(run_dir: &RunDir, base_dir: &Path, experiment_file: &Path) -> Self {
        let mut own = Invocation {
            command: env::args_os().map(|word| without_secrets(&word.to_string_lossy())).collect(),
            directory: env::current_dir().unwrap_or_default().display().to_string(),
            versions: [("orchestrator".into(), env!("CARGO_PKG_VERSION").into())].into(),
            ..Invocation::now()
        };
        let found = git::describe(base_dir)
            .or_else(|| git::describe(&home_of(experiment_file).filter(|home| home != base_dir)?));
        let (git, patch) = found.unzip();
        let patch = patch.unwrap_or_default();
        // Named by its contents, so that the resumes of one state of the code share a file.
        let name = format!("{PATCHES}/{:016x}.patch", xxh3_64(patch.as_bytes()));
        own.git = git.map(|git| Git { patch: (!patch.is_empty()).then_some(name), ..git });
        let (earlier, damage) = match Provenance::read(run_dir) {
            Ok(provenance) => (provenance.invocations, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        Self { earlier, damage, own, patch }
    }

    fn patch_file(&self, folder: &RunDir) -> Option<PathBuf> {
        Some(folder.path().join(self.own.git.as_ref()?.patch.as_ref()?))
    }

    fn save(&self, folder: &RunDir) -> io::Result<()> {
        if let Some(file) = self.patch_file(folder).filter(|file| !file.exists()) {
            // Not its parents: a run folder that was deleted must stay so.
            let _ = fs::create_dir(folder.path().join(PATCHES));
            replace_file(&file, &self.patch)?;
        }
        let invocations = self.earlier.iter().chain([&self.own]).cloned().collect();
        Provenance { invocations }.write(folder)
    }

    fn save_or_warn(&mut self, host: &mut dyn Host, folder: &RunDir) {
        let mut save = || {
            if let Some(damage) = &self.damage {
                let (file, name) =
                    (folder.provenance(), |n| format!("damaged-{n}-provenance.json"));
                let mut names = (1..).map(|number| file.with_file_name(name(number)));
                let aside = names.find(|path| !path.exists()).unwrap_or_default();
                fs::rename(&file, &aside).map_err(naming(&file))?;
                let aside = aside.display();
                host.warn(format!(
                    "can't read {damage}; it is now {aside}, and a new one is begun"
                ));
                self.damage = None;
            }
            self.save(folder)
        };
        if let Err(error) = save() {
            host.warn(format!("can't write {error}; the run goes on without it"));
        }
    }

    fn remove(&self, folder: &RunDir) {
        let _ = fs::remove_file(folder.provenance());
        if let Some(file) = self.patch_file(folder) {
            let _ =
                fs::remove_file(file).and_then(|()| fs::remove_dir(folder.path().join(PATCHES)));
        }
    }
}

/// The folder of the user's file, for an experiment whose `base_dir` lies outside its repository.
/// A run's copy of the file stands for the repository that the run has recorded.
fn home_of(experiment_file: &Path) -> Option<PathBuf> {
    let folder = RunDir::at(std::path::absolute(experiment_file).ok()?.parent()?).ok()?;
    if !folder.holds_run() {
        return Some(folder.path().to_owned());
    }
    let invocations = Provenance::read(&folder).ok()?.invocations;
    Some(invocations.into_iter().rev().find_map(|each| each.git)?.repository)
}

fn changes(before: &Experiment, after: &Experiment) -> Vec<SettingChange> {
    let change = |(key, values): (String, Vec<_>)| {
        let (old, new) = values.into_iter().collect_tuple()?;
        Some(SettingChange { key, old, new })
    };
    differences(&[before, after]).into_iter().filter_map(change).collect()
}
