//! Which charts a run's metrics make.

use std::collections::BTreeMap;

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_vocabulary::plot::PlotKind;
use orchestrator_vocabulary::{LOSS, Phase};

use crate::chart::{Axis, GREY, Mark, Trace, chart};
use crate::run::Run;
use crate::series::Point;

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
        let changes = run.invocations.iter().filter(|each| !each.changes.is_empty());
        let changes = changes.map(|each| (each.step as f64, 0.0)).collect();
        let best = run.best.as_ref().map(|best| {
            let points = at_best_step(run, name, best.phase);
            Trace::new(format!("best step ({})", best.step), GREY, Mark::Diamonds, points)
        });
        let changes = Trace::new("settings changed", GREY, Mark::Rules, changes);
        (run.plots.title(name), traces.chain(best).chain([changes]).collect())
    };
    html! {
        (capped(lines.into_iter().map(traces)))
        @for (glob, names) in &by_glob { (latest_side_by_side(run, glob, names)) }
    }
}

/// A curve's point at the run's best step, if the objective is of that phase.
fn at_best_step(run: &Run, name: &str, phase: Phase) -> Vec<Point> {
    let best = run.best.as_ref().filter(|best| best.phase == phase);
    let series = run.curves.get(name).and_then(|curves| curves.get(&(phase, true)));
    let points = best.zip(series).map(|(best, series)| series.at(best.step as f64));
    points.into_iter().flatten().collect()
}

fn latest_side_by_side(run: &Run, glob: &str, names: &[String]) -> Markup {
    let latest = |name: &String| run.curves[name].values().next_back()?.last;
    let points =
        (0..).zip(names).filter_map(|(place, name)| Some((f64::from(place), latest(name)?.1)));
    let bars = Trace::new("", 0, Mark::Bars(names.len()), points.collect());
    chart(run.plots.of(&names[0]).title().unwrap_or(glob), &Axis::Categories(names), &[bars])
}

/// A chart for each metric and phase, with each run's epochs or, where it has none, its steps.
pub fn overlaid(runs: &[Run], labels: &[String], best: Option<usize>) -> Markup {
    let of_name = |name: &String| {
        let mut by_phase: BTreeMap<Phase, Vec<Trace>> = BTreeMap::new();
        for (colour, (run, label)) in runs.iter().zip(labels).enumerate() {
            let curves = run.curves.get(name).into_iter().flatten();
            let by_epoch_if_any = BTreeMap::from_iter(curves.map(|(key, series)| (key.0, series)));
            for (phase, series) in by_epoch_if_any {
                let mark = if best == Some(colour) { Mark::Bold } else { Mark::Line };
                let trace = Trace::new(label, colour, mark, series.points());
                by_phase.entry(phase).or_default().push(trace);
            }
        }
        let chart = |(phase, mut traces): (Phase, Vec<Trace>)| {
            let points = runs.iter().flat_map(|run| at_best_step(run, name, phase)).collect();
            traces.push(Trace::new("best step", GREY, Mark::Diamonds, points));
            (format!("{phase} {name}"), traces)
        };
        by_phase.into_iter().map(chart).collect_vec()
    };
    capped(in_order(runs).into_iter().flat_map(of_name))
}
