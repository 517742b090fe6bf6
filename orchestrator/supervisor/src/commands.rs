//! `run`, `resume`, `evaluate` and `check`: what each needs in place before workers start.

use std::fs;
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::STATE_FILE;
use orchestrator_store::json;

use orchestrator_store::files::replace_file;
use orchestrator_store::result::Status;
use orchestrator_store::run_dir::{Lock, RunDir};
use orchestrator_vocabulary::media::MEDIA_FILE;
use orchestrator_vocabulary::{Invalid, unknown_name};

use crate::session::{Session, Work};
use crate::{Outcome, Supervisor, Update, Which};

impl Supervisor<'_> {
    /// Trains in `run_dir`, or in a new folder under `runs/`. With `resume`, a run that the folder
    /// holds is continued.
    pub fn run(
        &mut self,
        source: &Source,
        run_dir: Option<&Path>,
        resume: bool,
    ) -> Result<Outcome, Refusal> {
        if self.is_follower() {
            return self.follow(source, run_dir);
        }
        let experiment = source.experiment()?;
        experiment.check_trainable().map_err(|invalid| source.explain(&invalid))?;
        let claim =
            self.claim(run_dir, &Path::new("runs").join(&experiment.name), &experiment, resume)?;
        let work = Work::Train { is_resumed: !claim.is_new, may_resume: resume };
        self.supervise_in(claim, source, experiment, work)
    }

    /// The experiment of the run in `folder`.
    pub fn source_of_run(folder: &Path) -> Result<Source, Refusal> {
        let run_dir = RunDir::at(folder).map_err(Refusal::because)?;
        match run_dir.holds_run() {
            true => Ok(run_dir.adopt(Source::open(&run_dir.experiment())?)),
            false if folder.join(STATE_FILE).exists() => Err(Refusal::new(format!(
                "{} is a checkpoint: name its run's folder, and pick it with --checkpoint",
                folder.display()
            ))),
            false => Err(Refusal::new(match run_dir.runs_within().last() {
                Some(run) => format!(
                    "{} is no run's folder; name one within it, such as {}",
                    folder.display(),
                    run.path().display()
                ),
                None => format!("{} holds no run", folder.display()),
            })),
        }
    }

    /// Evaluates one split, in a folder of its own. `of_run` is the run whose checkpoints `which`
    /// means.
    pub fn evaluate(
        &mut self,
        source: &Source,
        of_run: Option<&Path>,
        split: &str,
        which: Option<Which>,
        run_dir: Option<&Path>,
    ) -> Result<Outcome, Refusal> {
        if self.is_follower() {
            return self.follow(source, run_dir);
        }
        let mut experiment = source.experiment()?;
        // What cut a quick run short must not cut short its score.
        experiment
            .training
            .max_batches
            .take_if(|_| of_run.is_some() && !source.overrides("training.max_batches"));
        if !experiment.data.contains_key(split) {
            return Err(source.explain(&Invalid::new(
                "data",
                unknown_name("split", split, &Vec::from_iter(experiment.data.keys())),
            )));
        }
        let checkpoint = self.choose(&mut experiment, of_run, which)?;
        if checkpoint.is_some() && source.overrides("model.weights") {
            return Err(source.explain(&Invalid::new(
                "model.weights",
                "a checkpoint's weights are used instead; give others with --checkpoint",
            )));
        }
        let parent = of_run.map_or_else(
            || Path::new("runs").join(&experiment.name),
            |run| run.join("evaluations"),
        );
        let claim = self.claim(run_dir, &parent, &experiment, false)?;
        let job = Job::Evaluate {
            split: split.to_owned(),
            checkpoint: checkpoint.as_ref().map(|each| each.path.clone()),
        };
        let origin = checkpoint.map(|each| Box::new(each.manifest.origin));
        self.supervise_in(claim, source, experiment, Work::Once { job, origin })
    }

    /// Loads everything and tries a few samples, leaving nothing behind.
    pub fn check(&mut self, source: &Source) -> Result<Outcome, Refusal> {
        self.check_reading(source, false)
    }

    /// With `as_first_release`, files are read without the readers' later corrections.
    pub fn check_reading(
        &mut self,
        source: &Source,
        as_first_release: bool,
    ) -> Result<Outcome, Refusal> {
        if self.is_follower() {
            return self.follow(source, None);
        }
        let experiment = source.experiment()?;
        experiment.check_trainable().map_err(|invalid| source.explain(&invalid))?;
        let scratch = tempfile::tempdir().map_err(Refusal::because)?;
        let run_dir = RunDir::at(scratch.path()).map_err(Refusal::because)?;
        let session = Session {
            source,
            experiment,
            run_dir,
            lock: None,
            work: Work::Once { job: Job::Check { as_first_release }, origin: None },
        };
        let mut outcome = self.supervise(&session)?;
        outcome.result.run_dir = None;
        Ok(outcome)
    }

    /// Locks the given folder, or a new one in `parent`.
    fn claim(
        &mut self,
        given: Option<&Path>,
        parent: &Path,
        experiment: &Experiment,
        resume: bool,
    ) -> Result<Claim, Refusal> {
        let wanted = std::path::absolute(given.unwrap_or(parent)).map_err(Refusal::because)?;
        let existing = deepest_existing(&wanted);
        let run_dir =
            given.map_or_else(|| RunDir::fresh(parent), RunDir::at).map_err(Refusal::because)?;
        let shown = run_dir.path().display();
        refuse_foreign(&run_dir)?;
        let waiting = || {
            self.tell(Update::Note(
                "waiting for the workers of a killed command to finish saving".into(),
            ))
        };
        let lock =
            run_dir.lock(experiment.launch.patience() * 6, waiting).map_err(Refusal::because)?;
        let is_new = !run_dir.holds_run();
        if !is_new && !resume {
            return Err(Refusal::new(format!(
                "{shown} already holds a run; add --resume to continue it, or pick another folder"
            )));
        }
        if is_new {
            // From here on `resume` works, however early this command is killed.
            fs::write(run_dir.metrics(), "").map_err(Refusal::because)?;
            run_dir.store_experiment(&experiment.to_toml()).map_err(Refusal::because)?;
        }
        Ok(Claim { run_dir, lock, is_new, existing })
    }

    fn supervise_in(
        &mut self,
        claim: Claim,
        source: &Source,
        experiment: Experiment,
        work: Work,
    ) -> Result<Outcome, Refusal> {
        let session =
            Session { source, experiment, run_dir: claim.run_dir, lock: Some(claim.lock), work };
        let outcome = self.supervise(&session).unwrap_or_else(Outcome::from);
        if outcome.result.status != Status::Invalid {
            let json = json::to_indented(&outcome.result).unwrap_or_default() + "\n";
            if let Err(error) = replace_file(&session.folder().result(), &json) {
                self.tell(Update::Warning(format!("can't save the result: {error}")));
            }
        } else if claim.is_new {
            session.folder().remove_unused(&claim.existing);
        }
        Ok(outcome)
    }
}

struct Claim {
    run_dir: RunDir,
    lock: Lock,
    /// It held no run.
    is_new: bool,
    /// The deepest of its folders that was there before.
    existing: PathBuf,
}

pub(crate) fn deepest_existing(path: &Path) -> PathBuf {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(path).to_owned()
}

pub(crate) fn refuse_foreign(run_dir: &RunDir) -> Result<(), Refusal> {
    let shown = run_dir.path().display();
    let is_foreign = |path: &PathBuf| {
        !run_dir.holds_run()
            && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    if let Some(file) = [
        run_dir.experiment(),
        run_dir.metrics(),
        run_dir.result(),
        run_dir.splits(),
        run_dir.kept_model(),
        run_dir.logs().join("rank-0.log"),
        run_dir.path().join(MEDIA_FILE),
    ]
    .into_iter()
    .find(is_foreign)
    {
        return Err(Refusal::new(format!(
            "{shown} holds no run, and one would overwrite {}; pick another folder",
            file.display()
        )));
    }
    Ok(())
}
