use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;

use super::{badge, cell};
use crate::chart::{Axis, Mark, Trace, chart};
use crate::run::plain;

/// The sweep's result so far, if `folder` holds a sweep.
pub fn read(folder: &Path) -> Option<Value> {
    let result: Value =
        serde_json::from_slice(&std::fs::read(folder.join("result.json")).ok()?).ok()?;
    result["trials"].is_array().then_some(result)
}

pub fn show(sweep: &Value) -> Markup {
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
    let keys = |of: fn(&Value) -> &Value| {
        let entries = trials.iter().filter_map(|trial| of(trial).as_object()).flatten();
        BTreeSet::from_iter(entries.map(|(key, _)| key))
    };
    let parameters = keys(|trial| &trial["params"]);
    let mut tested = keys(|trial| &trial["metrics"]["test"]);
    tested.retain(|name| !trials.iter().any(|trial| trial["metrics"]["test"][name].is_array()));
    html! {
        p { (badge(&plain(&sweep["status"]))) " " (trials.len()) " trials · " (plain(&sweep["objective"]["goal"])) " " (metric) }
        h2 { (metric) " against each parameter" }
        div.grid { @for parameter in &parameters { (scatter(parameter, &trials)) } }
        h2 { "Leaderboard" }
        table.sortable #leaderboard {
            thead { tr {
                th.number { "trial" } th { "status" } th.number { (metric) }
                @for name in &parameters { th.number { (name) } }
                @for name in &tested { th.number { "test." (name) } }
                th {}
            } }
            tbody { @for trial in &trials { tr.best[trial["number"] == sweep["best"]["number"]] {
                (cell(&trial["number"])) td { (badge(&plain(&trial["status"]))) } (cell(&trial["objective"]))
                @for name in &parameters { (cell(&trial["params"][name])) }
                @for name in &tested { (cell(&trial["metrics"]["test"][name])) }
                td { (trial["failure"]["message"].as_str().unwrap_or_default()) }
            } } }
        }
    }
}

fn scatter(parameter: &str, trials: &[&Value]) -> Markup {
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
    let trace = |(colour, status): (usize, &str)| Trace {
        label: status.into(),
        colour,
        mark: Mark::Dots,
        points: trials.iter().filter(|trial| trial["status"] == status).filter_map(point).collect(),
    };
    let traces = ["completed", "pruned"].into_iter().enumerate().map(trace);
    chart(parameter, &across, &traces.filter(|trace| !trace.points.is_empty()).collect_vec())
}
