//! `predict`: one row a sample.

use std::path::{self, Path, PathBuf};

use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_store::result::{RunResult, Status};
use orchestrator_supervisor::{Prediction, Which};
use serde::Serialize;

use crate::Answer;
use crate::console::Console;
use crate::overrides::{Overrides, which};
use crate::supervised::supervised;

/// The split that `--data` makes.
const NEW_DATA: &str = "predict";

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    #[command(flatten)]
    samples: Samples,
    /// A .jsonl, .csv or .safetensors file
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Which weights [default: those that the run is tested with]
    #[arg(long, value_name = "best|last|PATH", value_parser = which)]
    checkpoint: Option<Which>,
    /// Add each class's probability, by its name
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    cluster: crate::cluster::Arguments,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Samples {
    /// One of the run's splits
    #[arg(long)]
    split: Option<String>,
    /// New samples, with or without targets, read as train is
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
}

#[derive(Serialize)]
struct Predicted<'a> {
    #[serde(flatten)]
    result: &'a RunResult,
    /// Both are `null` unless the file was written.
    output: Option<PathBuf>,
    rows: Option<u64>,
}

pub fn execute(arguments: &Arguments, console: Console) -> Answer {
    let Arguments { run_dir, samples, output, checkpoint, probabilities, overrides, cluster } =
        arguments;
    let split = samples.split.as_deref().unwrap_or(NEW_DATA);
    let outcome = supervised(console, cluster.rendezvous("predict", Some(run_dir)), |supervisor| {
        let mut source = supervisor.open_run(run_dir)?;
        samples.data.iter().try_for_each(|file| add_split(&mut source, file))?;
        let (checkpoint, probabilities) = (checkpoint.clone(), *probabilities);
        let request = Prediction { run: run_dir, split, checkpoint, output, probabilities };
        supervisor.predict(&overrides.apply(source)?, &request)
    });
    let written = outcome.plan.as_ref().filter(|_| outcome.result.status == Status::Completed);
    let predicted = Predicted {
        result: &outcome.result,
        output: written.and_then(|_| path::absolute(output).ok()),
        rows: written.and_then(|plan| plan.splits.get(split).copied()),
    };
    Answer::new(&predicted, outcome.result.exit_code())
}

/// With train's keys, but for those that belong to its own files.
fn add_split(source: &mut Source, file: &Path) -> Result<(), Refusal> {
    let experiment = source.experiment()?.to_table();
    let train = experiment.get("data").and_then(|data| data.get("train")?.as_table());
    let mut split = train.cloned().unwrap_or_default();
    split.retain(|key, _| !["labels", "group"].contains(&key));
    split.insert("path".into(), file.display().to_string().into());
    // Leaving it out would let a limit in `[data]` apply.
    split.insert("limit".into(), i64::MAX.into());
    source.set_value(&format!("data.{NEW_DATA}"), split.into(), "--data".into())
}
