//! What an attempt writes in the run's folder, beside its workers' checkpoints.

use std::{fs, io};

use orchestrator_install::Host;
use orchestrator_protocol::message::{Notice, Plan};
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::metrics_log::{LogPosition, MetricsLog, Record};
use orchestrator_vocabulary::{Failure, FailureKind};

use super::context::Context;
use super::equipment;
use super::launch::LaunchSpec;
use super::media::MediaFile;
use crate::update::Update;

pub struct Outputs<'a> {
    spec: &'a LaunchSpec<'a>,
    /// How much of `metrics.jsonl` the attempt has behind it.
    position: LogPosition,
    metrics: Option<MetricsLog>,
    /// How many records the ranks know to be written.
    acknowledged: u64,
    media: MediaFile,
}

impl<'a> Outputs<'a> {
    pub fn new(spec: &'a LaunchSpec<'a>, position: LogPosition) -> Self {
        Self { spec, position, metrics: None, acknowledged: 0, media: MediaFile::of(spec.run_dir) }
    }

    /// For a job that goes on from `step`.
    pub fn open(&mut self, context: &mut Context, plan: &Plan, step: u64) -> io::Result<()> {
        let (spec, run_dir) = (self.spec, self.spec.run_dir);
        if spec.trains() {
            if spec.folder() != *run_dir {
                return Err(naming(run_dir.path())(io::ErrorKind::NotFound.into()));
            }
            spec.keep_model_in(run_dir)?;
            replace_file(&run_dir.splits(), &(serde_json::to_string(&plan.held_out)? + "\n"))?;
            run_dir.store_experiment(&spec.experiment.to_toml())?;
            let _ = fs::remove_file(run_dir.result());
            self.media.go_back_to(step)?;
        }
        let path = run_dir.metrics();
        let (metrics, lost) = MetricsLog::open(&path, &self.position).map_err(naming(&path))?;
        if lost > 0 {
            context
                .warn(format!("{} lacks {lost} lines that the checkpoint counts", path.display()));
        }
        self.metrics = Some(metrics);
        if let Some(mut recorder) = context.recorder.take() {
            let describe = |invocation: &mut _| equipment::describe(invocation, spec, plan);
            recorder.start(context, run_dir, &spec.job, spec.experiment, describe);
            context.recorder = Some(recorder);
        }
        Ok(())
    }

    /// Fails only once.
    pub fn write(
        &mut self,
        context: &mut Context,
        number: u64,
        record: &Record,
    ) -> Result<(), Box<Failure>> {
        match self.metrics.as_mut().map(|metrics| metrics.write(number, record)) {
            Some(Ok(true)) => context.tell(Update::Record(record)),
            Some(Err(error)) => {
                // What isn't written stays in the checkpoint, and a resumed run adds it.
                self.metrics = None;
                let error = naming(&self.spec.run_dir.metrics())(error);
                return Err(Failure::new(FailureKind::Error, format!("can't write {error}")).into());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn sync(&self) {
        self.metrics.iter().for_each(|metrics| drop(metrics.sync()));
    }

    /// How many records are written, if that has grown since the last call.
    pub fn newly_written(&mut self) -> Option<u64> {
        let written = self.metrics.as_ref()?.count();
        (written > std::mem::replace(&mut self.acknowledged, written)).then_some(written)
    }

    /// `false` for a notice that only repeats media which the run already has.
    pub fn keep_media(&mut self, context: &mut Context, notice: &Notice) -> bool {
        notice.media.as_ref().is_none_or(|record| {
            let is_new = self.media.note(record);
            if let Some(Err(error)) = is_new.then(|| self.media.append(record)) {
                context.warn(format!("can't write {error}; the run goes on without it"));
            }
            is_new
        })
    }

    /// If the run's folder is no longer the one that it began with: what to say of that.
    pub fn lost_folder(&self) -> Option<Failure> {
        let (run_dir, now) = (self.spec.run_dir, self.spec.trains().then(|| self.spec.folder())?);
        let (shown, saved) = (run_dir.path().display(), now.path().display());
        let message = if now != *run_dir {
            format!(
                "the run's folder, {shown}, is gone or has become another's; the run is saved in \
                 {saved}"
            )
        } else if self.metrics.is_some() && now.metrics().try_exists().is_ok_and(|exists| !exists) {
            format!("the run's files in {shown} were deleted; it is saved there again")
        } else {
            return None;
        };
        Some(Failure::new(FailureKind::Error, message))
    }

    /// Gives the folder that the run was saved in the rest of what `resume` needs.
    pub fn restore_folder(&self, context: &mut Context) {
        let folder = self.spec.folder();
        let restore = || -> io::Result<()> {
            if !folder.experiment().exists() {
                folder.store_experiment(&self.spec.experiment.to_toml())?;
            }
            if let Some(metrics) = self.metrics.as_ref().filter(|_| !folder.metrics().exists()) {
                metrics.copy_to(&folder.metrics())?;
            }
            self.spec.keep_model_in(&folder)
        };
        restore().unwrap_or_else(|error| context.warn(format!("can't write {error}")));
    }
}
