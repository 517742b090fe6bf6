//! `trials.csv`: one row a trial.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use orchestrator_store::spreadsheet::write_row;
use serde_json::Value;

use crate::TrialResult;

pub fn to_csv(keys: &[String], trials: &[TrialResult]) -> io::Result<String> {
    let scores: Vec<_> = trials.iter().map(scores).collect();
    let names: BTreeSet<_> = scores.iter().flat_map(BTreeMap::keys).collect();
    let mut table = Vec::new();
    let own = keys.iter().chain(names.iter().copied()).map(String::as_str);
    let header =
        ["number", "status", "objective"].into_iter().chain(own).chain(["run_dir", "failure"]);
    write_row(&mut table, header)?;
    for (trial, scores) in trials.iter().zip(&scores) {
        let mut row =
            vec![trial.number.to_string(), trial.status.name().into(), number(trial.objective)];
        row.extend(trial.params.values().map(|value| match value {
            Value::String(word) => word.clone(),
            other => other.to_string(),
        }));
        row.extend(names.iter().map(|name| number(scores.get(*name).copied())));
        row.push(trial.run_dir.display().to_string());
        row.push(trial.failure.as_ref().map_or("", |failure| &failure.message).into());
        write_row(&mut table, row)?;
    }
    String::from_utf8(table).map_err(io::Error::other)
}

fn scores(trial: &TrialResult) -> BTreeMap<String, f64> {
    let readings = trial.metrics.iter().flat_map(|(split, metrics)| {
        metrics.iter().map(move |(name, reading)| (format!("{split}.{name}"), reading))
    });
    readings.filter_map(|(name, reading)| Some((name, reading.number()?))).collect()
}

fn number(value: Option<f64>) -> String {
    value.filter(|value| value.is_finite()).map(|value| format!("{value:?}")).unwrap_or_default()
}
