//! `export`: a run's model as a folder that works without orchestrator. It starts no worker, and so
//! needs neither Python nor the data.

mod folder;
mod own_code;
mod preprocessing;
mod script;
mod weights;

use std::io;
use std::path::{self, Path, PathBuf};

use orchestrator_config::experiment::Refusal;
use orchestrator_store::checkpoint::{Checkpoint, MODEL_FILE, weight_files};
use orchestrator_store::files::naming;
use orchestrator_store::json;
use orchestrator_store::result::{RunResult, SCHEMA, Status};
use orchestrator_supervisor::{Supervisor, Which};
use serde::Serialize;
use serde_json::Value;

use self::folder::Folder;
use self::own_code::OwnCode;
use self::preprocessing::{Items, Preprocessing};
use self::script::Network;
use self::weights::Weights;
use crate::Answer;
use crate::console::{self, Console};
use crate::locate::Trained;
use crate::overrides::which;

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// Which weights [default: those that the run is tested with]
    #[arg(long, value_name = "best|last|PATH", value_parser = which)]
    checkpoint: Option<Which>,
}

#[derive(Serialize)]
struct Exported {
    schema: u32,
    status: Status,
    run_dir: PathBuf,
    /// Or the file of weights.
    checkpoint: PathBuf,
    output: PathBuf,
    files: Vec<PathBuf>,
}

pub fn execute(arguments: &Arguments, quiet: bool) -> Answer {
    let mut console = Console::new(quiet, false);
    match export(&mut Supervisor::new(|update| console.show(update)), arguments) {
        Ok(exported) => {
            console::say_unless(quiet, &format!("wrote {}", exported.output.display()));
            Answer::new(&exported, 0)
        }
        Err(refusal) => {
            console::refuse(&refusal);
            RunResult::invalid(refusal.kind, &refusal.message).into()
        }
    }
}

fn export(supervisor: &mut Supervisor, arguments: &Arguments) -> Result<Exported, Refusal> {
    let Arguments { run_dir, output, checkpoint: which } = arguments;
    let trained = Trained::find(supervisor, run_dir, which.clone())?;
    // A file of weights knows no classes or statistics, so the run's own checkpoint gives those.
    let checkpoint = match &trained.checkpoint {
        Some(checkpoint) => checkpoint.clone(),
        None => supervisor
            .checkpoint(&mut trained.experiment.clone(), run_dir, Some(Which::Last))?
            .ok_or_else(|| Refusal::new("the run has no checkpoint"))?,
    };
    let warn = &mut |text| supervisor.host().warn(text);
    let mut write = || {
        let mut folder = Folder::begin(output)?;
        add_weights(&mut folder, &trained, &checkpoint)?;
        add_the_rest(&mut folder, &trained, &checkpoint, warn)?;
        io::Result::Ok(Exported {
            schema: SCHEMA,
            status: Status::Completed,
            run_dir: path::absolute(run_dir)?,
            checkpoint: trained.weights.clone(),
            output: path::absolute(output)?,
            files: folder.finish()?,
        })
    };
    write().map_err(Refusal::because)
}

fn add_weights(folder: &mut Folder, trained: &Trained, checkpoint: &Checkpoint) -> io::Result<()> {
    let weights = Weights::open(&weight_files(&trained.weights))?;
    if trained.checkpoint.is_none() {
        let own = Weights::open(&weight_files(&checkpoint.path))?;
        weights.check_like(&own).map_err(naming(&trained.weights))?;
    }
    folder.add(MODEL_FILE, |file| weights.write(file))
}

fn add_the_rest(
    folder: &mut Folder,
    Trained { experiment, model_file, checkpoint: chosen, .. }: &Trained,
    checkpoint: &Checkpoint,
    warn: &mut dyn FnMut(String),
) -> io::Result<()> {
    let settings = Preprocessing::new(experiment, &checkpoint.manifest.origin)?;
    folder.add_text("preprocessing.json", &(json::to_indented(&settings)? + "\n"))?;
    if settings.items == Items::Samples {
        warn(
            "the run's dataset is code, so what it does to a sample is not exported; the model \
             takes samples as that dataset gives them"
                .into(),
        );
    }
    let Some(network) = Network::of(&experiment.model.plugin) else {
        warn("the model is a native plugin, so there is no model.py".into());
        return Ok(());
    };
    if let Some(model_file) = model_file {
        folder.add_copy("model.pt", model_file)?;
    }
    let code = OwnCode::gather(experiment, warn)?;
    for (name, file) in &code.files {
        folder.add_copy(Path::new("code").join(name), file)?;
    }
    let state = chosen.as_ref().filter(|_| network == Network::Python).and_then(python_state);
    state.iter().try_for_each(|state| folder.add_text("state.json", state))?;
    folder.add_text("model.py", &script::write(network, &settings, state.is_some()))
}

/// The first shard's, if it has extra state or a LightningModule's attributes. `encoding.py` writes
/// it as `{"dict": [[KEEPER, STATE], …]}`.
fn python_state(checkpoint: &Checkpoint) -> Option<&str> {
    let line = checkpoint.manifest.progress.plugins.get("model")?.lines().next()?;
    // It may hold NaN, which only Python reads.
    let Ok(state) = serde_json::from_str::<Value>(line) else { return Some(line) };
    let matters = |pair: &Value| {
        pair[0] == "extra" || (pair[0] == "attributes" && !pair[1]["tuple"][0]["dict"][0].is_null())
    };
    state["dict"].as_array()?.iter().any(matters).then_some(line)
}
