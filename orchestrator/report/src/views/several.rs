use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_store::result::ObjectiveResult;
use orchestrator_vocabulary::Goal;
use orchestrator_vocabulary::secrets::without_secrets;
use serde_json::json;

use super::{badge, cell, score_columns, single, timing};
use crate::chart::colour_class;
use crate::curves;
use crate::run::{Run, plain};

pub fn show(runs: &[Run]) -> Markup {
    let labels = labels(runs);
    let scores = Vec::from_iter(runs.iter().map(|run| json!(BTreeMap::from_iter(run.scores()))));
    let metrics = score_columns(&scores.iter().collect_vec());
    let best = best(runs);
    let settings: Vec<_> = runs.iter().map(flat_settings).collect();
    let differs =
        |key: &&String| settings.iter().any(|each| each.get(*key) != settings[0].get(*key));
    let mut keys: BTreeSet<_> = settings.iter().flat_map(BTreeMap::keys).collect();
    keys.retain(differs);
    html! {
        @if let Some((index, objective)) = best {
            p #best {
                "Best " (objective.metric) ": " b { (plain(&json!(objective.value))) }
                " in " b { (labels[index]) }
            }
        }
        @let best = best.map(|(index, _)| index);
        table.sortable #scores {
            thead { tr {
                th { "run" } th { "status" } th.number { "best step" }
                @for (split, name) in &metrics { th.number { (split) "." (name) } }
                th.number { "time" }
            } }
            tbody { @for (index, run) in runs.iter().enumerate() { tr.best[best == Some(index)] {
                td.legend { span class=(colour_class(index)) { (labels[index]) } }
                td { (badge(&run.status())) }
                (cell(&json!(run.best.as_ref().map(|best| best.step))))
                @for (split, name) in &metrics { (cell(&scores[index][split][name])) }
                @let seconds = run.result.as_ref().map(|result| result.timing.total_s);
                td.number data-value=[seconds] { (seconds.map_or("–".into(), timing::duration)) }
            } } }
        }
        h2 { "Settings that differ" }
        @if keys.is_empty() { p { "None." } } @else {
            table #differences {
                thead { tr { th {} @for label in &labels { th { (label) } } } }
                tbody { @for key in keys { tr {
                    th { (key) }
                    @for each in &settings { td { (each.get(key).map_or("–".into(), |it| without_secrets(it))) } }
                } } }
            }
        }
        h2 { "Curves" }
        div.grid { (curves::overlaid(runs, &labels, best)) }
        @for (run, label) in runs.iter().zip(&labels) {
            @if let Some(failure) = run.failure() { h2 { (label) } (single::failed(failure)) }
        }
    }
}

/// The completed run with the best objective, if they all have the same one.
fn best(runs: &[Run]) -> Option<(usize, &ObjectiveResult)> {
    let objectives = runs.iter().enumerate().filter_map(|(index, run)| {
        let objective = run.result.as_ref()?.objective.as_ref()?;
        let sign = if objective.goal == Goal::Min { 1.0 } else { -1.0 };
        Some((index, objective, sign * objective.value?))
    });
    let are_alike = objectives.clone().map(|(_, it, _)| (&it.metric, it.goal)).all_equal();
    let (index, objective, _) = objectives.min_by(|a, b| a.2.total_cmp(&b.2))?;
    are_alike.then_some((index, objective))
}

/// The ends of the folders' paths, as long as it takes to tell them apart.
fn labels(runs: &[Run]) -> Vec<String> {
    let whole = |run: &Run| run.folder.canonicalize().unwrap_or_else(|_| run.folder.clone());
    let paths = runs.iter().map(whole).collect_vec();
    let ends = |count: usize| {
        let end = |path: &PathBuf| PathBuf::from_iter(path.iter().tail(count));
        paths.iter().map(|path| end(path).display().to_string()).collect_vec()
    };
    let longest = paths.iter().map(|path| path.iter().count()).max().unwrap_or(1);
    (1..longest).map(ends).find(|names| names.iter().all_unique()).unwrap_or_else(|| ends(longest))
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
