//! Taking a folder for a run, without harm to what it holds.

use std::fs;
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_install::Host;
use orchestrator_store::run_dir::{Lock, RunDir};
use orchestrator_vocabulary::media::MEDIA_FILE;

pub struct Claim {
    pub run_dir: RunDir,
    pub lock: Lock,
    /// It held no run.
    pub is_new: bool,
    /// The deepest of its folders that was there before.
    pub existing: PathBuf,
}

impl Claim {
    /// Locks the given folder, or a new one in `parent`.
    pub fn lock(
        host: &mut dyn Host,
        given: Option<&Path>,
        parent: &Path,
        experiment: &Experiment,
        resume: bool,
    ) -> Result<Self, Refusal> {
        let wanted = std::path::absolute(given.unwrap_or(parent)).map_err(Refusal::because)?;
        let existing = deepest_existing(&wanted);
        let run_dir =
            given.map_or_else(|| RunDir::fresh(parent), RunDir::at).map_err(Refusal::because)?;
        let shown = run_dir.path().display();
        refuse_foreign(&run_dir)?;
        let waiting =
            || host.note("waiting for the workers of a killed command to finish saving".into());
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
        Ok(Self { run_dir, lock, is_new, existing })
    }
}

pub fn deepest_existing(path: &Path) -> PathBuf {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(path).to_owned()
}

pub fn refuse_foreign(run_dir: &RunDir) -> Result<(), Refusal> {
    let shown = run_dir.path().display();
    let is_foreign = |path: &PathBuf| {
        !run_dir.holds_run()
            && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    if let Some(file) = [
        run_dir.experiment(),
        run_dir.metrics(),
        run_dir.result(),
        run_dir.provenance(),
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
