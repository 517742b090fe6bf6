//! A sweep's lines for people: one a trial, and the leaderboard.

use std::collections::BTreeMap;

use itertools::Itertools;
use orchestrator_store::number::{Metrics, to_four_digits};
use orchestrator_supervisor::Update;
use orchestrator_sweep::{Ended, Objective, SweepResult, SweepStatus, TrialResult, TrialStatus};
use orchestrator_vocabulary::{Goal, Phase};
use serde_json::Value;

const LEADERS: usize = 10;
const TEST_COLUMNS: usize = 4;

const MEANS_A_SPLIT: usize = 6;

pub fn ended(&Ended { trial, run, planned, best }: &Ended) -> Update<'static> {
    let place = format!("trial {}/{planned}", trial.number);
    if let Some(index) = run {
        let (run, runs) = (&trial.runs[index], trial.runs.len());
        let (score, params) = (score(run.objective, None), assignments(&run.params));
        return Update::Note(format!("{place}, run {}/{runs} at {score}  {params}", index + 1));
    }
    let start = format!("{place} {}", trial.status.name());
    let line = match (trial.status, &trial.failure, trial.objective) {
        (TrialStatus::Failed, Some(cause), _) => {
            let failed = trial.runs.iter().find(|run| run.status == TrialStatus::Failed);
            let params = trial.params.iter().chain(failed.into_iter().flat_map(|run| &run.params));
            return Update::Warning(format!(
                "{start} ({}): {}",
                assignments(params),
                cause.message
            ));
        }
        (_, _, Some(_)) => {
            let best = best.map(|best| format!(" (best {})", number(best))).unwrap_or_default();
            format!("{start} at {}{best}", score(trial.objective, trial.objective_std))
        }
        _ => start,
    };
    Update::Note(format!("{line}  {}", assignments(&trial.params)).trim_end().into())
}

fn assignments<'a>(params: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    params.into_iter().map(|(key, each)| format!("{key}={}", value(each))).join(" ")
}

pub fn ending(result: &SweepResult) -> Vec<Update<'static>> {
    let mut lines = Vec::new();
    let Some((folder, objective)) = result.sweep_dir.as_ref().zip(result.objective.as_ref()) else {
        return lines;
    };
    if let Some(best) = &result.best {
        let (means, what) = match best.runs.is_empty() {
            true => (String::new(), "trial"),
            false => (means(best), "the first run of trial"),
        };
        lines.push(Update::Note(format!(
            "\n{}\n\n{means}{}; {} repeats {what} {}",
            leaderboard(&result.trials, objective),
            counts(&result.trials),
            folder.join("best.toml").display(),
            best.number
        )));
    }
    if let (SweepStatus::Failed, Some(failure)) = (result.status, &result.failure) {
        lines.push(Update::Warning(format!("the sweep has failed: {}", failure.message)));
    }
    if result.trials.iter().any(|trial| trial.status == TrialStatus::Interrupted)
        || result.status == SweepStatus::Interrupted
    {
        lines.push(Update::Note(format!("`orchestrator resume` continues {}", folder.display())));
    }
    lines
}

/// A repeated trial's metrics, a line for each split.
fn means(trial: &TrialResult) -> String {
    let splits = trial.metrics.iter().sorted_by_key(|(split, _)| {
        let phase = Phase::from_name(split);
        (phase.is_none(), phase)
    });
    let width = trial.metrics.keys().map(|split| split.chars().count()).max().unwrap_or(0);
    let lines = splits.map(|(split, metrics)| {
        let numbers = metrics.iter().filter(|(_, each)| each.number().is_some());
        // Names with a dot come in crowds.
        let names = numbers.map(|(name, _)| name).sorted_by_key(|name| name.contains('.'));
        let scores = names.map(|name| format!("{name} {}", metric(trial, split, name)));
        format!("  {split:width$}  {}\n", scores.take(MEANS_A_SPLIT).join("  "))
    });
    let (number, runs, lines) = (trial.number, trial.runs.len(), String::from_iter(lines));
    format!("trial {number}, as mean ± standard deviation of {runs} runs:\n{lines}\n")
}

fn counts(trials: &[TrialResult]) -> String {
    use TrialStatus::{Completed, Failed, Interrupted, Pruned};
    let mut counted = [Completed, Pruned, Failed, Interrupted].into_iter().filter_map(|status| {
        let count = trials.iter().filter(|trial| trial.status == status).count();
        (count > 0).then(|| format!("{count} {}", status.name()))
    });
    counted.join(", ")
}

fn leaderboard(trials: &[TrialResult], objective: &Objective) -> String {
    let sign = if objective.goal == Goal::Min { 1.0 } else { -1.0 };
    let completed = trials.iter().filter(|trial| trial.status == TrialStatus::Completed);
    let scored = completed.filter_map(|trial| Some((trial, trial.objective?)));
    let ranked = scored.sorted_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)));
    let leaders = ranked.take(LEADERS).collect_vec();

    let tested =
        leaders.iter().filter_map(|(trial, _)| trial.metrics.get(Phase::Test.name())).flatten();
    let names = tested.filter(|(_, each)| each.number().is_some()).map(|(name, _)| name).unique();
    let names =
        names.sorted_by_key(|name| (!objective.metric.ends_with(&format!(".{name}")), *name));
    let names = names.take(TEST_COLUMNS).collect_vec();

    let mut header = vec!["rank".to_owned(), "trial".to_owned(), objective.metric.clone()];
    header.extend(names.iter().map(|name| format!("test.{name}")));
    header.extend(trials.iter().take(1).flat_map(|trial| trial.params.keys().cloned()));
    let mut rows = vec![header];
    for ((trial, _), rank) in leaders.into_iter().zip(1..) {
        let score = score(trial.objective, trial.objective_std);
        let mut row = vec![format!("{rank}"), trial.number.to_string(), score];
        row.extend(names.iter().map(|name| metric(trial, Phase::Test.name(), name)));
        row.extend(trial.params.values().map(value));
        rows.push(row);
    }
    crate::console::table(&rows, 0)
}

fn value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(float) if float.is_f64() => number(float.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

fn metric(trial: &TrialResult, split: &str, name: &str) -> String {
    let of = |metrics: &BTreeMap<String, Metrics>| metrics.get(split)?.get(name)?.number();
    score(of(&trial.metrics), trial.std.as_ref().and_then(of))
}

fn score(mean: Option<f64>, deviation: Option<f64>) -> String {
    let deviation = deviation.filter(|deviation| deviation.is_finite());
    mean.map(number).into_iter().chain(deviation.map(number)).join(" ± ")
}

fn number(value: f64) -> String {
    format!("{:?}", to_four_digits(value))
}
