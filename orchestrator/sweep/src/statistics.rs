//! Means and standard deviations over a trial's runs.

use std::collections::BTreeMap;

use orchestrator_store::number::{Metrics, Reading};

pub type BySplit = BTreeMap<String, Metrics>;
pub type Statistic = fn(&[f64]) -> f64;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample standard deviation, which is NaN for one value.
pub fn deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / (values.len() as f64 - 1.0)).sqrt()
}

/// `None` if any value is, so that no run drops out of it unseen.
pub fn of_numbers(values: impl Iterator<Item = Option<f64>>, statistic: Statistic) -> Option<f64> {
    Some(statistic(&values.collect::<Option<Vec<_>>>()?)).filter(|value| value.is_finite())
}

/// Of each metric that all runs have in one shape; of a matrix, cell by cell.
pub fn of_metrics(runs: &[BySplit], statistic: Statistic) -> BySplit {
    let of_split = |split: &String| {
        let all = runs.iter().map(|run| run.get(split)).collect::<Option<Vec<_>>>()?;
        let of_name = |name: &String| {
            let readings = all.iter().map(|metrics| metrics.get(name));
            Some((name.clone(), of_readings(&readings.collect::<Option<Vec<_>>>()?, statistic)?))
        };
        Some((split.clone(), all[0].keys().filter_map(of_name).collect()))
    };
    runs.iter().take(1).flat_map(BTreeMap::keys).filter_map(of_split).collect()
}

fn of_readings(readings: &[&Reading], statistic: Statistic) -> Option<Reading> {
    let Reading::Matrix(first) = readings[0] else {
        let numbers = readings.iter().map(|reading| reading.number());
        return Some(Reading::Number(of_numbers(numbers, statistic)));
    };
    let matrices = readings.iter().map(|reading| match reading {
        Reading::Matrix(rows) if rows.iter().map(Vec::len).eq(first.iter().map(Vec::len)) => {
            Some(rows)
        }
        _ => None,
    });
    let matrices = matrices.collect::<Option<Vec<_>>>()?;
    let of_row = |row: usize| {
        let of_cell = |at: usize| of_numbers(matrices.iter().map(|rows| rows[row][at]), statistic);
        (0..first[row].len()).map(of_cell).collect()
    };
    Some(Reading::Matrix((0..first.len()).map(of_row).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_run_counts_in_a_metric_or_it_has_no_value() {
        let runs: Vec<BySplit> = serde_json::from_value(json!([
            { "valid": { "a": 1, "b": 1, "c": 1, "m": [[0, 5]], "n": [[1]] }, "test": { "a": 1 } },
            { "valid": { "a": 4, "b": null, "m": [[2, 5]], "n": [[1, 2]] } },
            { "valid": { "a": 7, "b": 1, "c": 1, "m": [[4, 5]], "n": [[1]] } },
        ]))
        .unwrap();
        let valid = |a: f64, m: [f64; 2]| json!({ "valid": { "a": a, "b": null, "m": [m] } });
        assert_eq!(json!(of_metrics(&runs, mean)), valid(4.0, [2.0, 5.0]));
        assert_eq!(json!(of_metrics(&runs, deviation)), valid(3.0, [2.0, 0.0]));
        assert_eq!(of_metrics(&runs[1..2], mean), runs[1]);
        assert_eq!(json!(of_metrics(&runs[..1], deviation)["test"]), json!({ "a": null }));
    }
}
