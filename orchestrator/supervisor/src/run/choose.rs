//! Which weights `evaluate` and `predict` use.

use std::path::{self, Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_config::options::parts::Weights;
use orchestrator_config::options::training::TestWith;
use orchestrator_install::Host;
use orchestrator_store::checkpoint::{Checkpoint, MODEL_FILE, STATE_FILE, Store};
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::listing;

/// Which of a run's checkpoints to use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Which {
    Best,
    Last,
    Path(PathBuf),
}

/// A file of weights is no checkpoint, and goes into `experiment` instead.
pub fn choose(
    host: &mut dyn Host,
    experiment: &mut Experiment,
    of_run: Option<&Path>,
    which: Option<Which>,
) -> Result<Option<Checkpoint>, Refusal> {
    let run = of_run.map(RunDir::at).transpose().map_err(Refusal::because)?;
    match (which, run) {
        (Some(Which::Path(given)), run) => {
            let path = locate(&given, run.as_ref())?;
            if !path.is_file() {
                return Checkpoint::open(&path).map(Some).map_err(Refusal::because);
            }
            experiment.model.weights =
                Some(Weights { path, skip: Vec::new(), allow_missing: false });
            Ok(None)
        }
        (which, Some(run)) => best_or_last(host, experiment, &run, which).map(Some),
        (Some(_), None) => Err(Refusal::new(
            "`best` and `last` are a run folder's; with an experiment file, give a \
             checkpoint's path",
        )),
        (None, None) => {
            // A model's file has its weights in it.
            if experiment.model.weights.is_none() && experiment.model_file().is_none() {
                let is_first_party =
                    experiment.model.plugin.path.is_none() && !experiment.model.plugin.is_python;
                let unless = if is_first_party { "" } else { ", unless it loads weights itself" };
                host.warn(format!(
                    "with neither --checkpoint nor `model.weights`, the model is untrained{unless}"
                ));
            }
            Ok(None)
        }
    }
}

fn best_or_last(
    host: &mut dyn Host,
    experiment: &Experiment,
    run: &RunDir,
    which: Option<Which>,
) -> Result<Checkpoint, Refusal> {
    let (store, shown) = (run.checkpoints(), run.path().display());
    let (last, damaged) = store.newest_sound().map_err(Refusal::because)?;
    for (_, fault) in damaged {
        host.warn(format!("{fault}; an earlier checkpoint is used"));
    }
    let last = last.ok_or_else(|| Refusal::new(format!("{shown} has no sound checkpoint")))?;
    let wants_best = which
        .as_ref()
        .map_or(experiment.test_with() == TestWith::Best, |which| *which == Which::Best);
    match last.manifest.progress.best.as_ref().filter(|_| wants_best) {
        Some(best) => Checkpoint::open(&store.path_of(best.step)).map_err(|error| {
            Refusal::new(format!(
                "the best checkpoint can't be used: {error}; `--checkpoint last` takes the last"
            ))
        }),
        None if which == Some(Which::Best) => {
            Err(Refusal::new(format!("{shown} has no best checkpoint")))
        }
        None => Ok(last),
    }
}

/// From the working folder, or else within the run: by its path there, its name or its step.
fn locate(given: &Path, run: Option<&RunDir>) -> Result<PathBuf, Refusal> {
    let mut places = vec![path::absolute(given).map_err(Refusal::because)?];
    if let Some(run) = run {
        let step = given.to_str().and_then(|name| name.trim_start_matches("step-").parse().ok());
        places.extend([run.path().join(given), run.checkpoints().folder().join(given)]);
        places.extend(step.map(|step| run.checkpoints().path_of(step)));
    }
    let is_it = |place: &PathBuf| {
        place.is_file() || [STATE_FILE, MODEL_FILE].iter().any(|file| place.join(file).exists())
    };
    places.into_iter().find(is_it).ok_or_else(|| {
        let within = RunDir::at(given).ok().filter(RunDir::holds_run);
        let others = within.as_ref().or(run).map(|run| {
            format!("; those in {} are {}", run.path().display(), names_in(&run.checkpoints()))
        });
        Refusal::new(format!(
            "there is no checkpoint {}{}",
            given.display(),
            others.unwrap_or_default()
        ))
    })
}

fn names_in(store: &Store) -> String {
    let name = |step| store.path_of(step).file_name().unwrap_or_default().display().to_string();
    listing(&Vec::from_iter(store.steps().into_iter().rev().map(name)))
}
