//! A sweep's lines for people: one a trial, and the leaderboard.

use itertools::Itertools;
use orchestrator_store::number::to_four_digits;
use orchestrator_supervisor::Update;
use orchestrator_sweep::{Objective, SweepResult, SweepStatus, TrialResult, TrialStatus};
use orchestrator_vocabulary::{Goal, Phase};
use serde_json::Value;

const LEADERS: usize = 10;
const TEST_COLUMNS: usize = 4;

pub fn trial(trial: &TrialResult, planned: u32, best: Option<f64>) -> Update<'static> {
    let params = trial.params.iter().map(|(key, each)| format!("{key}={}", value(each))).join(" ");
    let start = format!("trial {}/{planned} {}", trial.number, trial.status.name());
    match (trial.status, &trial.failure, trial.objective) {
        (TrialStatus::Failed, Some(cause), _) => {
            Update::Warning(format!("{start} ({params}): {}", cause.message))
        }
        (_, _, Some(objective)) => {
            let best = best.map(|best| format!(" (best {})", number(best))).unwrap_or_default();
            Update::Note(format!("{start} at {}{best}  {params}", number(objective)))
        }
        _ => Update::Note(format!("{start}  {params}")),
    }
}

pub fn ending(result: &SweepResult) -> Vec<Update<'static>> {
    let mut lines = Vec::new();
    let Some((folder, objective)) = result.sweep_dir.as_ref().zip(result.objective.as_ref()) else {
        return lines;
    };
    if let Some(best) = &result.best {
        lines.push(Update::Note(format!(
            "\n{}\n\n{}; {} repeats trial {}",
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

    let test = |trial: &TrialResult, name: &str| {
        trial.metrics.get(Phase::Test.name())?.get(name)?.number()
    };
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
    for ((trial, score), rank) in leaders.into_iter().zip(1..) {
        let mut row = vec![format!("{rank}"), trial.number.to_string(), number(score)];
        row.extend(names.iter().map(|name| test(trial, name).map(number).unwrap_or_default()));
        row.extend(trial.params.values().map(value));
        rows.push(row);
    }
    aligned(&rows)
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        row.iter().enumerate().map(|(at, cell)| format!("{cell:>0$}", width(at))).join("  ")
    };
    rows.iter().map(line).join("\n")
}

fn value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(float) if float.is_f64() => number(float.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

fn number(value: f64) -> String {
    format!("{:?}", to_four_digits(value))
}
