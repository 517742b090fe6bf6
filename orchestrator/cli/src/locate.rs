//! `locate`, which tells `orchestrator.load` what a run's model is, and where its weights are.

use std::path::{Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_store::checkpoint::{Checkpoint, weight_files};
use orchestrator_store::result::Status;
use orchestrator_supervisor::{Outcome, Prediction, Supervisor, Which};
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

/// The model that `predict` would use.
pub struct Trained {
    pub experiment: Experiment,
    /// A checkpoint's folder, or a file of weights.
    pub weights: PathBuf,
    /// `None` for such a file.
    pub checkpoint: Option<Checkpoint>,
    pub model_file: Option<PathBuf>,
}

impl Trained {
    pub fn find(
        supervisor: &mut Supervisor,
        run: &Path,
        which: Option<Which>,
    ) -> Result<Self, Refusal> {
        let source = Supervisor::source_of_run(run)?;
        let mut experiment = source.experiment()?;
        let checkpoint = supervisor.checkpoint(&mut experiment, run, which)?;
        let given = experiment.model.weights.as_ref().map(|weights| &weights.path);
        let weights = checkpoint.as_ref().map(|it| &it.path).or(given).cloned().unwrap_or_default();
        let origin = checkpoint.as_ref().map(|it| &it.manifest.origin);
        let model_file = Prediction::model_file(supervisor.host(), &source, &experiment, origin);
        Ok(Self { experiment, weights, checkpoint, model_file })
    }
}

pub fn execute(Arguments { run_dir, checkpoint }: &Arguments, mut console: Console) -> Answer {
    let mut supervisor = Supervisor::new(|update| console.show(update));
    match Trained::find(&mut supervisor, run_dir, checkpoint.clone()) {
        Ok(found) => Answer::new(&describe(&found), 0),
        Err(refusal) => Outcome::from(refusal).result.into(),
    }
}

fn describe(Trained { experiment, weights, checkpoint, model_file }: &Trained) -> Value {
    let manifest = checkpoint.as_ref().map(|checkpoint| &checkpoint.manifest);
    json!({
        "status": Status::Completed,
        "model": experiment.to_table().get("model"),
        "is_python": experiment.model.plugin.is_python,
        "base_dir": experiment.base_dir,
        "model_file": model_file,
        "weights": weight_files(weights),
        "state": manifest.and_then(|manifest| manifest.progress.plugins.get("model")),
        "data": manifest.map(|manifest| &manifest.origin.data),
    })
}
