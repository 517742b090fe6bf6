//! `locate`, which tells `orchestrator.load` what a run's model is, and where its weights are.

use std::path::{Path, PathBuf};

use orchestrator_config::experiment::Refusal;
use orchestrator_store::checkpoint::weight_files;
use orchestrator_store::result::Status;
use orchestrator_supervisor::{Outcome, Supervisor, Which};
use serde_json::{Value, json};

use crate::Answer;
use crate::console::Console;
use crate::overrides::which;

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    #[arg(long, value_parser = which)]
    checkpoint: Option<Which>,
}

pub fn execute(Arguments { run_dir, checkpoint }: &Arguments, mut console: Console) -> Answer {
    let mut supervisor = Supervisor::new(|update| console.show(update));
    match locate(&mut supervisor, run_dir, checkpoint.clone()) {
        Ok(found) => Answer::new(&found, 0),
        Err(refusal) => Outcome::from(refusal).result.into(),
    }
}

fn locate(supervisor: &mut Supervisor, run: &Path, which: Option<Which>) -> Result<Value, Refusal> {
    let source = Supervisor::source_of_run(run)?;
    let mut experiment = source.experiment()?;
    let checkpoint = supervisor.checkpoint(&mut experiment, run, which)?;
    let given = experiment.model.weights.as_ref().map(|weights| &weights.path);
    let weights = checkpoint.as_ref().map(|checkpoint| &checkpoint.path).or(given);
    let manifest = checkpoint.as_ref().map(|checkpoint| &checkpoint.manifest);
    Ok(json!({
        "status": Status::Completed,
        "model": experiment.to_table().get("model"),
        "is_python": experiment.model.plugin.is_python,
        "base_dir": experiment.base_dir,
        "model_file": source.kept_model().filter(|kept| kept.exists()).or(experiment.model_file()),
        "weights": weights.map(|path| weight_files(path)),
        "state": manifest.and_then(|manifest| manifest.progress.plugins.get("model")),
        "data": manifest.map(|manifest| &manifest.origin.data),
    }))
}
