use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;

use super::{badge, cell, cell_with_spread, configuration, score_columns};
use crate::chart::{Axis, GREY, Mark, Trace, chart};
use crate::run::plain;

/// The sweep's result so far, if `folder` holds a sweep.
pub fn read(folder: &Path) -> Option<Value> {
    let result: Value =
        serde_json::from_slice(&std::fs::read(folder.join("result.json")).ok()?).ok()?;
    result["trials"].is_array().then_some(result)
}

pub fn show(folder: &Path, sweep: &Value) -> Markup {
    let metric = plain(&sweep["objective"]["metric"]);
    let sign = if sweep["objective"]["goal"] == "max" { -1.0 } else { 1.0 };
    let mut trials: Vec<&Value> = sweep["trials"].as_array().into_iter().flatten().collect();
    let rank = |trial: &Value| {
        (
            trial["status"] != "completed",
            trial["objective"].as_f64().map_or(f64::INFINITY, |value| sign * value),
        )
    };
    trials.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let (best, parameters) = (&sweep["best"], parameters(&trials));
    let runs_each = trials.first().and_then(|trial| trial["runs"].as_array()).map(Vec::len);
    html! {
        p {
            (badge(&plain(&sweep["status"]))) " " (trials.len())
            @if trials.len() == 1 { " trial" } @else { " trials" }
            @if let Some(count) = runs_each { " of " (count) " runs, as mean ± standard deviation" }
            " · " (plain(&sweep["objective"]["goal"])) " " (metric)
        }
        @if best.is_object() {
            p #best {
                "Best " (metric) ": " b { (plain(&best["objective"])) }
                @if best["objective_std"].is_number() { " ± " (plain(&best["objective_std"])) }
                " in " b { "trial " (plain(&best["number"])) }
            }
        }
        @if !parameters.is_empty() {
            h2 { (metric) " against each parameter" }
            div.grid { @for parameter in &parameters { (scatter(parameter, &trials, best)) } }
        }
        h2 { "Leaderboard" }
        table.sortable #leaderboard { (rows("trial", &trials, &metric, Some(best))) }
        @if runs_each.is_some() {
            h2 { "Runs" }
            @for (place, trial) in trials.iter().enumerate() {
                details open[place == 0] {
                    summary { "trial " (plain(&trial["number"])) }
                    @let runs = trial["runs"].as_array().into_iter().flatten().collect_vec();
                    table.sortable { (rows("run", &runs, &metric, None)) }
                }
            }
        }
        @if let Ok(text) = std::fs::read_to_string(folder.join("experiment.toml")) {
            (configuration(&text))
        }
    }
}

/// Of trials, or of a trial's runs.
fn parameters<'a>(rows: &[&'a Value]) -> BTreeSet<&'a String> {
    rows.iter().filter_map(|row| row["params"].as_object()).flat_map(|all| all.keys()).collect()
}

/// A table's contents, for trials or for a trial's runs, which are numbered by their place.
fn rows(noun: &str, rows: &[&Value], metric: &str, best: Option<&Value>) -> Markup {
    let parameters = parameters(rows);
    let mut scores = score_columns(&rows.iter().map(|row| &row["metrics"]).collect_vec());
    scores.retain(|(split, name)| *split != "train" && format!("{split}.{name}") != metric);
    let is_best = |row: &Value| best.is_some_and(|best| best["number"] == row["number"]);
    html! {
        thead { tr {
            th.number { (noun) } th { "status" } th.number { (metric) }
            @for name in &parameters {
                // A long key may break after its dots.
                th.number[rows.iter().all(|row| row["params"][name].is_number())] title=(name) {
                    @for part in name.split_inclusive('.') { (part) wbr; }
                }
            }
            @for (split, name) in &scores { th.number { (split) "." (name) } }
            th {}
        } }
        tbody { @for (index, row) in rows.iter().enumerate() { tr.best[is_best(row)] {
            (cell(row.get("number").unwrap_or(&(index + 1).into())))
            td { (badge(&plain(&row["status"]))) }
            (cell_with_spread(&row["objective"], &row["objective_std"]))
            @for name in &parameters { (cell(&row["params"][name])) }
            @for (split, name) in &scores {
                (cell_with_spread(&row["metrics"][split][name], &row["std"][split][name]))
            }
            td { @if let Some(cause) = row["failure"]["message"].as_str() { div.cause { (cause) } } }
        } } }
    }
}

fn scatter(parameter: &str, trials: &[&Value], best: &Value) -> Markup {
    let values = || trials.iter().map(|trial| &trial["params"][parameter]);
    let numbers: Option<Vec<f64>> = values().map(Value::as_f64).collect();
    let categories = Vec::from_iter(values().map(plain).collect::<BTreeSet<_>>());
    let across = match numbers.as_ref().and_then(|all| all.iter().minmax().into_option()) {
        None => Axis::Categories(&categories),
        Some((least, most)) if *least > 0.0 && most / least > 50.0 => Axis::Log(""),
        Some(_) => Axis::Linear(""),
    };
    let point = |trial: &&Value| {
        let value = &trial["params"][parameter];
        let place = if numbers.is_some() {
            value.as_f64()
        } else {
            categories.binary_search(&plain(value)).ok().map(|index| index as f64)
        };
        place.zip(trial["objective"].as_f64())
    };
    let spread = |trial: &&Value| {
        let ((place, mean), deviation) = point(trial).zip(trial["objective_std"].as_f64())?;
        Some([(place, mean - deviation), (place, mean + deviation)])
    };
    let of_status = |(colour, status): (usize, &str)| {
        let trials = trials.iter().filter(|trial| trial["status"] == status);
        [
            Trace::new(
                "",
                colour,
                Mark::Spans,
                trials.clone().filter_map(spread).flatten().collect(),
            ),
            Trace::new(status, colour, Mark::Dots, trials.filter_map(point).collect()),
        ]
    };
    let traces = ["completed", "pruned"].into_iter().enumerate().flat_map(of_status);
    let best = Trace::new("best trial", GREY, Mark::Diamonds, Vec::from_iter(point(&best)));
    chart(parameter, &across, &traces.chain([best]).collect_vec())
}
