use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;

use super::{badge, cell, single};
use crate::chart::colour_class;
use crate::curves;
use crate::run::{Run, folder_name};

pub fn show(runs: &[Run]) -> Markup {
    let labels = labels(runs);
    let scores: Vec<_> = runs.iter().map(flat_scores).collect();
    let metrics: BTreeSet<_> = scores.iter().flat_map(BTreeMap::keys).collect();
    let settings: Vec<_> = runs.iter().map(flat_settings).collect();
    let differs =
        |key: &&String| settings.iter().any(|each| each.get(*key) != settings[0].get(*key));
    let mut keys: BTreeSet<_> = settings.iter().flat_map(BTreeMap::keys).collect();
    keys.retain(differs);
    html! {
        table.sortable #scores {
            thead { tr {
                th { "run" } th { "status" }
                @for name in &metrics { th.number { (name) } }
            } }
            tbody { @for (index, run) in runs.iter().enumerate() { tr {
                td.legend { span class=(colour_class(index)) { (labels[index]) } }
                td { (badge(&run.status())) }
                @for name in &metrics { (cell(scores[index].get(*name).unwrap_or(&Value::Null))) }
            } } }
        }
        h2 { "Settings that differ" }
        @if keys.is_empty() { p { "None." } } @else {
            table #differences {
                thead { tr { th {} @for label in &labels { th { (label) } } } }
                tbody { @for key in keys { tr {
                    th { (key) }
                    @for each in &settings { td { (each.get(key).map_or("–", String::as_str)) } }
                } } }
            }
        }
        h2 { "Curves" }
        div.grid { (curves::overlaid(runs, &labels)) }
        @for (run, label) in runs.iter().zip(&labels) {
            @if let Some(failure) = run.failure() { h2 { (label) } (single::failed(failure)) }
        }
    }
}

/// The folders' names, or their whole paths if two names are alike.
fn labels(runs: &[Run]) -> Vec<String> {
    let names: Vec<_> = runs.iter().map(|run| folder_name(&run.folder)).collect();
    match names.iter().all_unique() {
        true => names,
        false => runs.iter().map(|run| run.folder.display().to_string()).collect(),
    }
}

fn flat_scores(run: &Run) -> BTreeMap<String, Value> {
    let of_split = |(split, metrics): (String, BTreeMap<String, Value>)| {
        metrics.into_iter().map(move |(name, value)| (format!("{split}.{name}"), value))
    };
    run.scores().into_iter().flat_map(of_split).filter(|(_, value)| !value.is_array()).collect()
}

fn flat_settings(run: &Run) -> BTreeMap<String, String> {
    fn walk(prefix: &str, table: toml::Table, flat: &mut BTreeMap<String, String>) {
        for (key, value) in table {
            match value {
                toml::Value::Table(inner) => walk(&format!("{prefix}{key}."), inner, flat),
                value => drop(flat.insert(format!("{prefix}{key}"), value.to_string())),
            }
        }
    }
    let mut flat = BTreeMap::new();
    walk("", run.configuration.parse().unwrap_or_default(), &mut flat);
    flat
}
