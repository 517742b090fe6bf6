//! `orchestrator compare`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use orchestrator_config::experiment::{Experiment, Refusal, differences};
use orchestrator_store::number::Reading;
use orchestrator_store::result::{SCHEMA, Status};
use orchestrator_store::run_dir::{Overview, RunDir};
use orchestrator_supervisor::{Outcome, Supervisor, Update};
use orchestrator_vocabulary::Phase;
use serde::Serialize;
use serde_json::Value;

use crate::Answer;
use crate::console::{self, Console};

#[derive(clap::Args)]
pub struct Arguments {
    /// Two or more run folders
    #[arg(required = true, num_args = 2.., value_name = "RUN_DIR")]
    folders: Vec<PathBuf>,
}

/// Each list has one value a run, which is `null` where the run has none.
#[derive(Serialize)]
struct Compared {
    schema: u32,
    status: Status,
    run_dirs: Vec<PathBuf>,
    settings: BTreeMap<String, Vec<Value>>,
    metrics: BTreeMap<String, Vec<Option<Reading>>>,
}

pub fn execute(Arguments { folders }: &Arguments, quiet: bool) -> Answer {
    let mut console = Console::new(quiet, false);
    let mut warn = |text| console.show(Update::Warning(text));
    let opened: Result<(Vec<_>, Vec<_>), _> =
        folders.iter().map(|folder| open(folder, &mut warn)).collect();
    let (runs, experiments) = match opened {
        Ok(both) => both,
        Err(refusal) => {
            console::refuse(&refusal);
            return Outcome::from(refusal).result.into();
        }
    };
    let compared = Compared {
        schema: SCHEMA,
        status: Status::Completed,
        run_dirs: runs.iter().map(|run| run.run_dir.clone()).collect(),
        settings: differences(&experiments.iter().collect_vec()),
        metrics: metrics(&runs),
    };
    console.show(Update::Note(table(&runs, &compared)));
    Answer::new(&compared, 0)
}

fn open(folder: &Path, warn: &mut dyn FnMut(String)) -> Result<(Overview, Experiment), Refusal> {
    let run_dir = RunDir::at(folder).map_err(Refusal::because)?;
    if run_dir.holds_sweep() {
        let shown = folder.display();
        return Err(Refusal::new(format!(
            "{shown} is a sweep; `list` names the runs of its trials"
        )));
    }
    let experiment = Supervisor::source_of_run(folder)?.experiment()?;
    Ok((run_dir.overview(warn), experiment))
}

fn metrics(runs: &[Overview]) -> BTreeMap<String, Vec<Option<Reading>>> {
    let mut all = BTreeMap::new();
    for (index, run) in runs.iter().enumerate() {
        for (split, metrics) in &run.metrics {
            for (name, value) in metrics {
                let row = all.entry(format!("{split}.{name}"));
                row.or_insert_with(|| vec![None; runs.len()])[index] = Some(value.clone());
            }
        }
    }
    all
}

fn table(runs: &[Overview], compared: &Compared) -> String {
    let row = |title: &str, cells: Vec<String>| [vec![title.to_owned()], cells].concat();
    let of_runs =
        |title, cell: fn(&Overview) -> String| row(title, runs.iter().map(cell).collect());
    let gap = of_runs("", |_| String::new());
    let mut rows = vec![
        of_runs("run", |run| console::short_path(&run.run_dir)),
        of_runs("status", |run| run.status.name()),
        of_runs("steps", |run| run.steps.to_string()),
        gap.clone(),
    ];
    let setting = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let settings = compared.settings.iter();
    rows.extend(settings.map(|(key, values)| row(key, values.iter().map(setting).collect())));
    rows.extend((!compared.settings.is_empty()).then_some(gap));
    let phase = |key: &str| Phase::of_metric(key).map_or(u32::MAX, |(phase, _)| phase as u32);
    for (key, values) in compared.metrics.iter().sorted_by_key(|(key, _)| phase(key)) {
        let numbers = values.iter().map(|value| value.as_ref()?.number()).collect_vec();
        if numbers.iter().any(Option::is_some) {
            let cell = |number: Option<f64>| number.map_or("-".to_owned(), console::number);
            rows.push(row(key, numbers.into_iter().map(cell).collect()));
        }
    }
    console::table(&rows, runs.len() + 1)
}
