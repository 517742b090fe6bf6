//! `orchestrator list`

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_store::files::naming;
use orchestrator_store::result::{SCHEMA, Status};
use orchestrator_store::run_dir::{Overview, RunDir};
use orchestrator_supervisor::{Outcome, Update};
use orchestrator_vocabulary::{Goal, LOSS, unknown_name};
use serde::Serialize;

use crate::Answer;
use crate::console::{self, Console};

const MOST_METRIC_COLUMNS: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with runs or sweeps in it
    #[arg(value_name = "DIR", default_value = "runs")]
    folder: PathBuf,
    /// Order by this metric, as in valid.loss [default: each run's objective]
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Which end of that metric is best [default: its own direction]
    #[arg(long, requires = "sort", value_parser = ["min", "max"])]
    goal: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    schema: u32,
    status: Status,
    runs: Vec<Overview>,
}

pub fn execute(arguments: &Arguments, quiet: bool) -> Answer {
    let mut console = Console::new(quiet, false);
    match list(arguments, &mut |text| console.show(Update::Warning(text))) {
        Ok(runs) => {
            console.show(Update::Note(table(&runs, arguments.sort.as_deref())));
            Answer::new(&Listed { schema: SCHEMA, status: Status::Completed, runs }, 0)
        }
        Err(refusal) => {
            console::refuse(&refusal);
            Outcome::from(refusal).result.into()
        }
    }
}

fn list(arguments: &Arguments, warn: &mut dyn FnMut(String)) -> Result<Vec<Overview>, Refusal> {
    let Arguments { folder, sort, goal } = arguments;
    fs::read_dir(folder).map_err(naming(folder)).map_err(Refusal::because)?;
    let mut runs = Vec::new();
    for found in runs_in(folder).map_err(Refusal::because)? {
        // JSON can't name a path that isn't Unicode.
        match RunDir::at(found.path()) {
            Ok(run) => runs.push(run.overview(warn)),
            Err(error) => warn(format!("{error}, so that run is left out")),
        }
    }
    let Some(metric) = sort.as_deref().filter(|_| !runs.is_empty()) else {
        sort_by_objective(&mut runs);
        return Ok(runs);
    };
    let known = metric_names(&runs);
    if !known.iter().any(|name| name == metric) {
        return Err(Refusal::new(format!("--sort: {}", unknown_name("metric", metric, &known))));
    }
    let given = goal.as_deref().map(|goal| if goal == "max" { Goal::Max } else { Goal::Min });
    let goal = given.or_else(|| goal_of(metric, &runs)).unwrap_or_else(|| {
        warn(format!("`{metric}` has no known direction, so the least is first; see --goal"));
        Goal::Min
    });
    runs.sort_by(|a, b| cost(a.metric(metric), goal).total_cmp(&cost(b.metric(metric), goal)));
    Ok(runs)
}

/// A sweep stands for its trials.
fn runs_in(folder: &Path) -> std::io::Result<Vec<RunDir>> {
    let mut runs = Vec::new();
    for found in RunDir::at(folder)?.runs_within() {
        match RunDir::at(&found.path().join("trials")) {
            Ok(trials) if found.holds_sweep() => runs.extend(trials.runs_within()),
            _ => runs.push(found),
        }
    }
    Ok(runs)
}

/// The least is the best, and no value the worst.
fn cost(value: Option<f64>, goal: Goal) -> f64 {
    value.map_or(f64::INFINITY, |value| if goal == Goal::Min { value } else { -value })
}

/// Values of different objectives can't be compared, so each has its group, the largest first.
fn sort_by_objective(runs: &mut [Overview]) {
    let scored = |run: &Overview| {
        let objective = run.objective.as_ref().filter(|objective| objective.value.is_some())?;
        let group = (objective.metric.clone(), objective.goal == Goal::Max);
        Some((group, cost(objective.value, objective.goal)))
    };
    let sizes = runs.iter().filter_map(scored).map(|(group, _)| group).counts();
    let own_cost = |run: &Overview| scored(run).map_or(0.0, |(_, cost)| cost);
    runs.sort_by(|a, b| own_cost(a).total_cmp(&own_cost(b)));
    runs.sort_by_cached_key(|run| {
        let group = scored(run).map(|(group, _)| group);
        (Reverse(group.as_ref().map(|group| sizes[group])), group)
    });
}

/// Those that are numbers.
fn metric_names(runs: &[Overview]) -> Vec<String> {
    let splits = runs.iter().flat_map(|run| &run.metrics);
    let names = splits.flat_map(|(split, metrics)| {
        let numbers = metrics.iter().filter(|(_, value)| value.number().is_some());
        numbers.map(move |(name, _)| (split, name))
    });
    names.unique().sorted().map(|(split, name)| format!("{split}.{name}")).collect()
}

fn without_split(metric: &str) -> &str {
    metric.split_once('.').map_or(metric, |(_, name)| name)
}

/// As a run's objective has it, or else as its experiment defines the metric.
fn goal_of(metric: &str, runs: &[Overview]) -> Option<Goal> {
    let name = without_split(metric);
    let mut objectives = runs.iter().filter_map(|run| run.objective.as_ref());
    let followed = objectives.find(|objective| without_split(&objective.metric) == name);
    let defined = || {
        let experiment =
            runs.iter().filter(|run| run.metric(metric).is_some()).find_map(|run| {
                let text = fs::read_to_string(RunDir::at(&run.run_dir).ok()?.experiment()).ok()?;
                Experiment::from_toml(&text).ok()
            })?;
        let is_loss = experiment.losses.contains_key(name).then_some(Goal::Min);
        is_loss.or_else(|| experiment.metrics.get(name)?.kind.goal())
    };
    followed
        .map(|objective| objective.goal)
        .or((name == LOSS).then_some(Goal::Min))
        .or_else(defined)
}

/// What the runs are ordered by, the same on the test split, and then the rest.
fn metric_columns(runs: &[Overview], sort: Option<&str>) -> Vec<String> {
    let objectives = runs.iter().flat_map(|run| &run.objective).map(|it| it.metric.as_str());
    let leading = sort.into_iter().chain(objectives).unique().map(String::from).collect_vec();
    let tested = leading.iter().map(|metric| format!("test.{}", without_split(metric)));
    let known = metric_names(runs);
    let order = |name: &&String| (!name.starts_with("valid."), without_split(name) != LOSS);
    let all =
        leading.iter().cloned().chain(tested).chain(known.iter().sorted_by_key(order).cloned());
    // The only loss would repeat the total.
    let values = |name: &str| runs.iter().map(|run| run.metric(name)).collect_vec();
    let repeats_total = |name: &String| {
        let total = format!("{}{LOSS}", &name[..name.len() - without_split(name).len()]);
        *name != total && !leading.contains(name) && values(name) == values(&total)
    };
    let shown = all.filter(|name| known.contains(name) && !repeats_total(name));
    shown.unique().take(MOST_METRIC_COLUMNS).collect()
}

fn table(runs: &[Overview], sort: Option<&str>) -> String {
    if runs.is_empty() {
        return "no runs".into();
    }
    let columns = metric_columns(runs, sort);

    let headings = ["run", "name", "status", "steps"].map(String::from);
    let row = |run: &Overview| {
        let cells = [
            console::short_path(&run.run_dir),
            run.name.clone().unwrap_or_default(),
            run.status.name(),
            run.steps.to_string(),
        ];
        let metric = |name: &String| run.metric(name).map(console::number).unwrap_or_default();
        cells.into_iter().chain(columns.iter().map(metric)).collect()
    };
    let headings = headings.into_iter().chain(columns.clone()).collect();
    console::table(&[headings].into_iter().chain(runs.iter().map(row)).collect_vec(), 3)
}
