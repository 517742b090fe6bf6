//! `trials.csv`: one row a trial.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use orchestrator_store::spreadsheet::write_row;
use serde_json::Value;

use crate::TrialResult;
use crate::definition::Definition;
use crate::statistics::BySplit;

pub fn to_csv(definition: &Definition, trials: &[TrialResult]) -> io::Result<String> {
    let means = Vec::from_iter(trials.iter().map(|trial| scores(&trial.metrics)));
    let names: BTreeSet<_> = means.iter().flat_map(BTreeMap::keys).collect();
    // With repeats, each mean is followed by its standard deviation.
    let columns = if definition.is_repeated() { 2 } else { 1 };
    let mut header = vec!["number".to_owned(), "status".into()];
    header.extend(["objective", "objective_std"].map(String::from).into_iter().take(columns));
    header.extend(definition.space.keys.iter().cloned());
    for name in &names {
        header.extend([name.to_string(), format!("std.{name}")].into_iter().take(columns));
    }
    header.extend(["run_dir", "failure"].map(String::from));
    let mut table = Vec::new();
    write_row(&mut table, header)?;
    for (trial, means) in trials.iter().zip(&means) {
        let deviations = trial.std.as_ref().map(scores).unwrap_or_default();
        let mut row = vec![trial.number.to_string(), trial.status.name().into()];
        row.extend([trial.objective, trial.objective_std].map(number).into_iter().take(columns));
        row.extend(trial.params.values().map(|value| match value {
            Value::String(word) => word.clone(),
            other => other.to_string(),
        }));
        for name in &names {
            let cells = [means, &deviations].map(|scores| number(scores.get(*name).copied()));
            row.extend(cells.into_iter().take(columns));
        }
        row.push(trial.run_dir.display().to_string());
        row.push(trial.failure.as_ref().map_or("", |failure| &failure.message).into());
        write_row(&mut table, row)?;
    }
    String::from_utf8(table).map_err(io::Error::other)
}

fn scores(metrics: &BySplit) -> BTreeMap<String, f64> {
    let readings = metrics.iter().flat_map(|(split, metrics)| {
        metrics.iter().map(move |(name, reading)| (format!("{split}.{name}"), reading))
    });
    readings.filter_map(|(name, reading)| Some((name, reading.number()?))).collect()
}

fn number(value: Option<f64>) -> String {
    value.filter(|value| value.is_finite()).map(|value| format!("{value:?}")).unwrap_or_default()
}
