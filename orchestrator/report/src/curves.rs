//! Which charts a run's metrics make.

use std::collections::BTreeMap;

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_vocabulary::plot::PlotKind;
use orchestrator_vocabulary::{LOSS, Phase};

use crate::chart::{Axis, Mark, Trace, chart};
use crate::run::Run;

/// Per-parameter gradient norms alone can be thousands of names.
const MOST_CHARTS: usize = 60;

/// `loss` first, and last the names with a dot, which come in crowds. A lone loss is the total too.
fn in_order<'a>(runs: &'a [Run]) -> Vec<&'a String> {
    let lasts = |run: &Run, name: &str| {
        run.curves.get(name).map(|all| Vec::from_iter(all.values().map(|series| series.last)))
    };
    let is_own = |run: &'a Run| {
        run.curves.keys().filter(move |name| *name == LOSS || lasts(run, name) != lasts(run, LOSS))
    };
    let names = runs.iter().flat_map(is_own).unique();
    names.sorted_by_key(|name| (*name != LOSS, name.contains('.'), *name)).collect()
}

fn capped(mut charts: impl Iterator<Item = (String, Vec<Trace>)>) -> Markup {
    html! {
        @for (title, traces) in charts.by_ref().take(MOST_CHARTS) {
            (chart(&title, &Axis::Linear("step"), &traces))
        }
        @if let more @ 1.. = charts.count() { p { (more) " more are in metrics.jsonl." } }
    }
}

pub fn of_run(run: &Run) -> Markup {
    let is_bar = |name: &&String| run.plots.of(name).kind == Some(PlotKind::Bar);
    let (bars, lines): (Vec<_>, Vec<_>) =
        in_order(std::slice::from_ref(run)).into_iter().partition(is_bar);
    let mut by_glob: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for name in bars {
        by_glob.entry(run.plots.glob(name).unwrap_or(name)).or_default().push(name.clone());
    }
    let traces = |name: &String| {
        let curves = &run.curves[name];
        let traces = curves.iter().map(|((phase, is_epoch), series)| Trace {
            label: phase.to_string(),
            colour: usize::from(*phase != Phase::Train),
            mark: if *is_epoch || !curves.contains_key(&(*phase, true)) {
                Mark::Line
            } else {
                Mark::Faint
            },
            points: series.points(),
        });
        (run.plots.title(name), traces.collect())
    };
    html! {
        (capped(lines.into_iter().map(traces)))
        @for (glob, names) in &by_glob { (latest_side_by_side(run, glob, names)) }
    }
}

fn latest_side_by_side(run: &Run, glob: &str, names: &[String]) -> Markup {
    let latest = |name: &String| run.curves[name].values().next_back()?.last;
    let points =
        (0..).zip(names).filter_map(|(place, name)| Some((f64::from(place), latest(name)?.1)));
    let bars = Trace {
        label: String::new(),
        colour: 0,
        mark: Mark::Bars(names.len()),
        points: points.collect(),
    };
    chart(run.plots.of(&names[0]).title().unwrap_or(glob), &Axis::Categories(names), &[bars])
}

/// A chart for each metric and phase, with each run's epochs or, where it has none, its steps.
pub fn overlaid(runs: &[Run], labels: &[String]) -> Markup {
    let of_name = |name: &String| {
        let mut by_phase: BTreeMap<Phase, Vec<Trace>> = BTreeMap::new();
        for (colour, (run, label)) in runs.iter().zip(labels).enumerate() {
            let curves = run.curves.get(name).into_iter().flatten();
            let by_epoch_if_any = BTreeMap::from_iter(curves.map(|(key, series)| (key.0, series)));
            for (phase, series) in by_epoch_if_any {
                let (label, points) = (label.clone(), series.points());
                let trace = Trace { label, colour, mark: Mark::Line, points };
                by_phase.entry(phase).or_default().push(trace);
            }
        }
        by_phase
            .into_iter()
            .map(|(phase, traces)| (format!("{phase} {name}"), traces))
            .collect_vec()
    };
    capped(in_order(runs).into_iter().flat_map(of_name))
}
