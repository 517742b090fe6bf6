//! Charts as inline SVG, coloured by the page's style sheet.

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_store::number::to_four_digits;

use crate::series::Point;

const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 36.0;
const COLOURS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Line,
    /// Behind the others, and left out of the legend.
    Faint,
    Dots,
    /// Of this many, side by side.
    Bars(usize),
}

pub struct Trace {
    pub label: String,
    pub colour: usize,
    pub mark: Mark,
    pub points: Vec<Point>,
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
        Axis::Categories(names) => {
            (Scale { low: -0.5, high: names.len() as f64 - 0.5, is_log: false }, "")
        }
    };
    let x_ticks = match across {
        Axis::Categories(names) => (0..)
            .map(f64::from)
            .zip(names.iter().cloned())
            .step_by(names.len().div_ceil(6).max(1))
            .collect(),
        _ => x.ticks(),
    };
    let y = Scale::fit(points().map(|point| point.1).chain(has_bars.then_some(0.0)), false);
    let place = |(a, b): Point| {
        (round(LEFT + x.share(a) * (RIGHT - LEFT)), round(BOTTOM - y.share(b) * (BOTTOM - TOP)))
    };
    let labelled: Vec<_> = traces
        .iter()
        .filter(|trace| trace.mark != Mark::Faint && !trace.label.is_empty())
        .collect();
    html! {
        figure.chart {
            figcaption { (title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for (value, text) in y.ticks() {
                    @let height = place((x.low, value)).1;
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(height) y2=(height) {}
                    text x=(LEFT - 6.0) y=(height + 4.0) text-anchor="end" { (text) }
                }
                @for (value, text) in &x_ticks {
                    @let across = place((*value, y.low)).0;
                    text x=(across) y=(BOTTOM + 15.0) text-anchor="middle" {
                        (clipped(text)) title { (text) }
                    }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (label) }
                @for trace in traces {
                    g class=(colour_class(trace.colour)) { (marks(trace, place)) }
                }
            }
            p.legend {
                @for trace in labelled { span class=(colour_class(trace.colour)) { (trace.label) } }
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
        } @else if trace.mark == Mark::Dots || trace.points.len() == 1 {
            @for ((_, value), (x, y)) in placed() {
                circle cx=(x) cy=(y) r="3.5" { title { (short(value)) } }
            }
        } @else {
            @let points: String = placed().map(|(_, (x, y))| format!("{x},{y} ")).collect();
            polyline.faint[trace.mark == Mark::Faint] points=(points) {}
        }
    }
}

/// In logarithms, where it is logarithmic.
struct Scale {
    low: f64,
    high: f64,
    is_log: bool,
}

impl Scale {
    fn fit(values: impl Iterator<Item = f64>, is_log: bool) -> Self {
        let values = values
            .map(|value| if is_log { value.log10() } else { value })
            .filter(|value| value.is_finite());
        let (low, high) = values.minmax().into_option().unwrap_or((0.0, 1.0));
        let is_flat = high - low <= high.abs() * 1e-9;
        let margin = if !is_flat {
            high * 0.04 - low * 0.04
        } else if high == 0.0 {
            1.0
        } else {
            high.abs() * 0.1
        };
        Self { low: low - margin, high: high + margin, is_log }
    }

    fn share(&self, value: f64) -> f64 {
        ((if self.is_log { value.log10() } else { value } - self.low) / (self.high - self.low))
            .clamp(0.0, 1.0)
    }

    /// At most six, at 1, 2 or 5 times a power of ten.
    fn ticks(&self) -> Vec<(f64, String)> {
        let rough = (self.high - self.low) / 5.5;
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| *step >= rough)
            .unwrap_or(10.0 * power);
        let step = if self.is_log { step.max(1.0) } else { step };
        let ticks = (0..7)
            .map(|n| ((self.low / step).ceil() + f64::from(n)) * step)
            .take_while(|tick| *tick <= self.high);
        ticks
            .map(|tick| if self.is_log { 10f64.powf(tick) } else { tick })
            .map(|value| (value, short(value)))
            .collect()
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

/// Four significant digits, and no zeros after them.
pub fn short(value: f64) -> String {
    let rounded = to_four_digits(value);
    if value != 0.0 && !(1e-3..1e7).contains(&value.abs()) {
        format!("{rounded:e}")
    } else {
        (rounded + 0.0).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_numbers_within_the_range() {
        let ticks = |values: [f64; 2], is_log| {
            Vec::from_iter(
                Scale::fit(values.into_iter(), is_log).ticks().into_iter().map(|tick| tick.1),
            )
        };
        assert_eq!(ticks([0.03, 0.97], false), ["0", "0.2", "0.4", "0.6", "0.8", "1"]);
        assert_eq!(ticks([1e-4, 0.1], true), ["1e-4", "0.001", "0.01", "0.1"]);
        assert_eq!(ticks([3.0, 3.0], false), ["2.8", "3", "3.2"]);
    }
}
