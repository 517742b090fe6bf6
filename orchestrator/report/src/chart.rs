//! Charts as inline SVG, coloured by the page's style sheet.

use itertools::Itertools;
use maud::{Markup, html};

use crate::scale::{Scale, needs_log, short};
use crate::series::Point;

const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 36.0;
const COLOURS: usize = 8;
/// The colour of what points something out.
pub const GREY: usize = COLOURS - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Line,
    /// Stands out among lines.
    Bold,
    /// Behind the others, and left out of the legend.
    Faint,
    Dots,
    /// Of this many, side by side.
    Bars(usize),
    /// A line between the points of each pair.
    Spans,
    /// Points out points of other traces.
    Diamonds,
    /// A vertical line at each point, whose height is ignored.
    Rules,
}

pub struct Trace {
    pub label: String,
    pub colour: usize,
    pub mark: Mark,
    pub points: Vec<Point>,
}

impl Trace {
    pub fn new(label: impl Into<String>, colour: usize, mark: Mark, points: Vec<Point>) -> Self {
        Self { label: label.into(), colour, mark, points }
    }
}

pub enum Axis<'a> {
    Linear(&'a str),
    Log(&'a str),
    /// At 0, 1, 2 and so on.
    Categories(&'a [String]),
}

pub fn colour_class(colour: usize) -> String {
    format!("c{}", colour % COLOURS)
}

pub fn chart(title: &str, across: &Axis, traces: &[Trace]) -> Markup {
    let points = || traces.iter().flat_map(|trace| &trace.points);
    let has_bars = traces.iter().any(|trace| matches!(trace.mark, Mark::Bars(_)));
    let (x, label) = match across {
        Axis::Linear(label) => (Scale::fit(points().map(|point| point.0), false), *label),
        Axis::Log(label) => (Scale::fit(points().map(|point| point.0), true), *label),
        Axis::Categories(names) => (Scale::linear(-0.5, names.len() as f64 - 0.5), ""),
    };
    let x_ticks = match across {
        Axis::Categories(names) => (0..)
            .map(f64::from)
            .zip(names.iter().cloned())
            .step_by(names.len().div_ceil(6).max(1))
            .collect(),
        _ => x.ticks(),
    };
    let heights = |marks: fn(Mark) -> bool| {
        let traces = traces.iter().filter(|trace| marks(trace.mark));
        Vec::from_iter(traces.map(|trace| trace.points.iter().map(|point| point.1).collect_vec()))
    };
    let curves = heights(|mark| matches!(mark, Mark::Line | Mark::Bold | Mark::Faint | Mark::Dots));
    let shown = heights(|mark| mark != Mark::Rules).concat();
    let y = Scale::fit(shown.into_iter().chain(has_bars.then_some(0.0)), needs_log(&curves));
    let across = |value| round(LEFT + x.share(value) * (RIGHT - LEFT));
    let up = |value| round(BOTTOM - y.share(value) * (BOTTOM - TOP));
    let traces = || traces.iter().filter(|trace| !trace.points.is_empty());
    let labelled = traces().filter(|trace| trace.mark != Mark::Faint && !trace.label.is_empty());
    html! {
        figure.chart {
            figcaption { (title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for (value, text) in y.ticks() {
                    @let height = up(value);
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(height) y2=(height) {}
                    text x=(LEFT - 6.0) y=(height + 4.0) text-anchor="end" { (text) }
                }
                @for (value, text) in &x_ticks {
                    text x=(across(*value)) y=(BOTTOM + 15.0) text-anchor="middle" {
                        (clipped(text)) title { (text) }
                    }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (label) }
                @if y.is_log { text x="2" y=(HEIGHT - 4.0) { "log scale" } }
                @for trace in traces() {
                    g class=(colour_class(trace.colour)) { (marks(trace, |(a, b)| (across(a), up(b)))) }
                }
            }
            p.legend {
                @for trace in labelled {
                    span.(colour_class(trace.colour)).diamond[trace.mark == Mark::Diamonds]
                        .rule[trace.mark == Mark::Rules] { (trace.label) }
                }
            }
        }
    }
}

fn marks(trace: &Trace, place: impl Fn(Point) -> Point) -> Markup {
    let placed = || trace.points.iter().map(|point| (*point, place(*point)));
    html! {
        @if let Mark::Bars(count) = trace.mark {
            @let width = round((RIGHT - LEFT) / count as f64 * 0.8);
            @for ((at, value), (x, y)) in placed() {
                @let base = place((at, 0.0)).1;
                @let height = round((y - base).abs());
                rect x=(round(x - width / 2.0)) y=(y.min(base)) width=(width) height=(height) {
                    title { (short(value)) }
                }
            }
        } @else if trace.mark == Mark::Spans {
            @for ((_, from), (_, to)) in placed().tuples() {
                line.span x1=(from.0) y1=(from.1) x2=(to.0) y2=(to.1) {}
            }
        } @else if trace.mark == Mark::Rules {
            @for (_, (x, _)) in placed() { line.rule x1=(x) x2=(x) y1=(TOP) y2=(BOTTOM) {} }
        } @else if trace.mark == Mark::Diamonds {
            @for ((_, value), (x, y)) in placed() {
                path.diamond d={ "M" (x) "," (y) "m0,-7l7,7l-7,7l-7,-7z" } { title { (short(value)) } }
            }
        } @else if trace.mark == Mark::Dots || trace.points.len() == 1 {
            @for ((_, value), (x, y)) in placed() {
                circle cx=(x) cy=(y) r="3.5" { title { (short(value)) } }
            }
        } @else {
            @let points: String = placed().map(|(_, (x, y))| format!("{x},{y} ")).collect();
            polyline.faint[trace.mark == Mark::Faint].bold[trace.mark == Mark::Bold] points=(points) {}
        }
    }
}

fn round(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

fn clipped(text: &str) -> String {
    match text.chars().count() {
        count @ 11.. => format!("…{}", text.chars().skip(count - 9).collect::<String>()),
        _ => text.to_owned(),
    }
}
