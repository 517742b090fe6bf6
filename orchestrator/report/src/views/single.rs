use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_vocabulary::Failure;
use orchestrator_vocabulary::media::Image;
use serde_json::Value;

use super::{badge, cell, configuration, history, timing};
use crate::chart::{Axis, Mark, Trace, chart};
use crate::curves;
use crate::run::{Run, plain};
use crate::scale::short;

/// A larger matrix would be neither readable nor small.
const MOST_CLASSES: usize = 50;
const MOST_EXAMPLES: usize = 100;

pub fn show(run: &Run) -> Markup {
    let scores = run.scores();
    let names: BTreeSet<_> = scores
        .iter()
        .flat_map(|(_, metrics)| metrics)
        .filter(|(_, value)| !value.is_array())
        .map(|(name, _)| name)
        .collect();
    let matrices: Vec<_> =
        scores.iter().flat_map(|(split, metrics)| matrices(run, split, metrics)).collect();
    html! {
        p {
            (badge(&run.status())) " step " (run.result.as_ref().map_or(run.step, |result| result.steps))
            @if let Some(result) = &run.result {
                " · " (result.world_size) @if result.world_size == 1 { " process" } @else { " processes" }
                " · " (timing::duration(result.timing.total_s))
            }
            " · " code { (run.folder.display()) }
        }
        @if let Some(best) = &run.best {
            p #best { "Best " (best.metric) ": " b { (short(best.value)) } " at step " b { (best.step) } }
        }
        @if let Some(failure) = run.failure() { (failed(failure)) }
        @if !names.is_empty() {
            table #scores {
                thead { tr { th {} @for name in &names { th.number { (name) } } } }
                tbody { @for (split, metrics) in &scores { tr {
                    th { (split) }
                    @for name in &names { (cell(metrics.get(*name).unwrap_or(&Value::Null))) }
                } } }
            }
        }
        h2 { "Curves" }
        div.grid { (curves::of_run(run)) }
        @if let Some(result) = &run.result {
            (timing::show(&result.timing, run.invocations.len() > 1))
        }
        (history::show(&run.invocations))
        @if !matrices.is_empty() {
            h2 { "Matrices" }
            div.flow { @for matrix in matrices { (matrix) } }
        } @else if !run.classes.is_empty() {
            p { small { "Add [metrics.confusion_matrix] to see which classes are mixed up." } }
        }
        @for (phase, rows) in &run.hard_examples {
            h2 {
                "Hard examples: " (phase)
                @if let Some(row) = rows.first() { ", epoch " (plain(&row["epoch"])) }
            }
            div.flow { @for row in rows.iter().take(MOST_EXAMPLES) { (example(row)) } }
        }
        @if !run.media.is_empty() {
            h2 { "Recorded" }
            div.grid { @for row in run.media.values() { (medium(run, row)) } }
        }
        (configuration(&run.configuration))
    }
}

pub fn failed(failure: &Failure) -> Markup {
    let ids = &failure.sample_ids;
    html! {
        section.failure {
            pre { (failure.message) }
            p {
                (failure.kind.name())
                @if let Some(rank) = failure.rank { " · rank " (rank) }
                @if let Some(step) = failure.step { " · step " (step) }
                @if let Some(step) = failure.saved_step { " · saved at step " (step) }
            }
            @if !ids.is_empty() { p { "samples: " (ids.iter().join(", ")) } }
        }
    }
}

fn matrices(run: &Run, split: &str, metrics: &BTreeMap<String, Value>) -> Vec<Markup> {
    let rows = |value: &Value| serde_json::from_value::<Vec<Vec<Value>>>(value.clone()).ok();
    let one = |(name, rows): (&String, Vec<Vec<Value>>)| {
        let columns = rows.first().map_or(0, Vec::len);
        let classes = if run.classes.len() == columns { &run.classes[..] } else { &[] };
        let label = |index: usize| classes.get(index).cloned().unwrap_or(index.to_string());
        let most =
            rows.iter().flatten().filter_map(Value::as_f64).fold(f64::MIN_POSITIVE, f64::max);
        let shade = |value: &Value| {
            format!("--share:{:.2}", (value.as_f64().unwrap_or(0.0) / most).max(0.0).sqrt())
        };
        html! {
            figure {
                figcaption {
                    (split) " " (name)
                    @if rows.len() == columns { br; small { "rows are targets, columns predictions" } }
                }
                @if rows.len().max(columns) > MOST_CLASSES {
                    p { "It has more than " (MOST_CLASSES) " classes; metrics.jsonl holds it whole." }
                } @else {
                    table.matrix {
                        tr { th {} @for column in 0..columns { th { (label(column)) } } }
                        @for (index, row) in rows.iter().enumerate() { tr {
                            th { @if rows.len() > 1 { (label(index)) } }
                            @for value in row { td style=(shade(value)) { (plain(value)) } }
                        } }
                    }
                }
            }
        }
    };
    metrics.iter().filter_map(|(name, value)| Some((name, rows(value)?))).map(one).collect()
}

fn picture(value: &Value, description: &str) -> Markup {
    let image = value.as_str().and_then(|url| Image::try_from(url.to_owned()).ok());
    html! { @if let Some(image) = image { img src=(image.url()) alt=(description); } }
}

fn example(row: &Value) -> Markup {
    let brief = |value: &Value| plain(value).chars().take(120).collect::<String>();
    html! {
        figure.example {
            (picture(&row["image"], &plain(&row["id"])))
            figcaption {
                b { (plain(&row["id"])) } br;
                "loss " (plain(&row["loss"])) br;
                "said " (brief(&row["prediction"])) br;
                "is " (brief(&row["target"]))
            }
        }
    }
}

fn medium(run: &Run, row: &Value) -> Markup {
    let title = format!(
        "{} ({}, step {})",
        run.plots.title(&plain(&row["name"])),
        plain(&row["phase"]),
        plain(&row["step"])
    );
    let numbers =
        |key| row["histogram"][key].as_array().into_iter().flatten().filter_map(Value::as_f64);
    let centres = numbers("edges").tuple_windows().map(|(low, high)| low.midpoint(high));
    let points = centres.zip(numbers("counts")).collect_vec();
    html! {
        @if !points.is_empty() {
            @let mark = Mark::Bars(points.len() + 2);
            (chart(&title, &Axis::Linear(""), &[Trace::new("", 0, mark, points)]))
        } @else {
            figure.medium {
                figcaption { (title) }
                (picture(&row["image"], &title))
                @if let Some(text) = row["text"].as_str() { pre { (text) } }
            }
        }
    }
}
