//! The values that trials may take, and their places on the unit scale that samplers work on.

use std::collections::BTreeMap;

use orchestrator_config::options::sweep::{Dimension, Range};
use toml::Value;

/// One coordinate a key, in the keys' order: a range's value itself, or an index into a list.
/// Sweep folders hold these.
pub type Point = Vec<f64>;

#[derive(Clone, Debug)]
pub struct Space {
    pub(crate) keys: Vec<String>,
    pub(crate) axes: Vec<Axis>,
}

#[derive(Clone, Debug)]
pub(crate) enum Axis {
    Real(Scale),
    Whole(Scale),
    /// `is_ordered` where neighbours are alike.
    List {
        values: Vec<Value>,
        is_ordered: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    min: f64,
    max: f64,
    log: bool,
}

impl Scale {
    fn at(self, unit: f64) -> f64 {
        let between = |low: f64, high: f64| low + unit * (high - low);
        match self.log {
            true => libm::exp(between(libm::log(self.min), libm::log(self.max))),
            false => between(self.min, self.max),
        }
        .clamp(self.min, self.max)
    }

    fn unit(self, value: f64) -> f64 {
        let warp = |number| if self.log { libm::log(number) } else { number };
        (warp(value) - warp(self.min)) / (warp(self.max) - warp(self.min))
    }

    /// Gives each end a whole cell to be rounded from, as the numbers between them have.
    fn widened(self) -> Self {
        Self { min: self.min - 0.5, max: self.max + 0.5, ..self }
    }
}

impl Axis {
    fn of_range(range: Range) -> Self {
        let scale = Scale { min: range.min, max: range.max, log: range.log };
        let is_whole = range.integer == Some(true);
        let Some(points) = range.points else {
            return if is_whole { Self::Whole(scale) } else { Self::Real(scale) };
        };
        let value = |index| {
            let exact = scale.at(f64::from(index) / f64::from(points - 1));
            // So that a grid holds 0.001, not 0.0010000000000000002.
            let tidy = format!("{exact:.12e}").parse().unwrap_or(exact);
            if is_whole { Value::Integer(exact.round() as i64) } else { Value::Float(tidy) }
        };
        let mut values: Vec<_> = (0..points).map(value).collect();
        values.dedup();
        Self::List { values, is_ordered: true }
    }

    /// How many values it has; `None` for a continuum.
    pub fn count(&self) -> Option<u64> {
        match self {
            Self::Real(_) => None,
            Self::Whole(scale) => Some((scale.max - scale.min) as u64 + 1),
            Self::List { values, .. } => Some(values.len() as u64),
        }
    }

    /// The coordinate of the value with this index, among those that it counts.
    pub fn nth(&self, index: u64) -> f64 {
        match self {
            Self::Real(scale) | Self::Whole(scale) => scale.min + index as f64,
            Self::List { .. } => index as f64,
        }
    }

    pub fn at(&self, unit: f64) -> f64 {
        match self {
            Self::Real(scale) => scale.at(unit),
            Self::Whole(scale) => scale.widened().at(unit).round().clamp(scale.min, scale.max),
            Self::List { values, .. } => {
                (unit * values.len() as f64).floor().min(values.len() as f64 - 1.0)
            }
        }
    }

    pub fn unit(&self, coordinate: f64) -> f64 {
        match self {
            Self::Real(scale) => scale.unit(coordinate),
            Self::Whole(scale) => scale.widened().unit(coordinate),
            Self::List { values, .. } => (coordinate + 0.5) / values.len() as f64,
        }
    }

    /// The coordinates worth checking beforehand: every choice, or both ends of a range, drawn in a
    /// little where they may be open, as with a dropout of up to 1.
    pub fn landmarks(&self) -> Vec<f64> {
        match self {
            Self::Real(_) => vec![self.at(1e-6), self.at(1.0 - 1e-6)],
            Self::Whole(scale) => vec![scale.min, scale.max],
            Self::List { values, .. } => (0..values.len()).map(|index| index as f64).collect(),
        }
    }

    fn value(&self, coordinate: f64) -> Value {
        match self {
            Self::Real(_) => Value::Float(coordinate),
            Self::Whole(_) => Value::Integer(coordinate as i64),
            Self::List { values, .. } => values[coordinate as usize].clone(),
        }
    }
}

impl Space {
    pub fn new(dimensions: &BTreeMap<String, Dimension>) -> Self {
        let axis = |dimension: &Dimension| match dimension {
            Dimension::Range(range) => Axis::of_range(*range),
            Dimension::Choices(values) => Axis::List { values: values.clone(), is_ordered: false },
        };
        Self {
            keys: dimensions.keys().cloned().collect(),
            axes: dimensions.values().map(axis).collect(),
        }
    }

    /// These axes, and then those of `other`.
    pub(crate) fn joined(&self, other: &Self) -> Self {
        Self {
            keys: [&self.keys[..], &other.keys].concat(),
            axes: [&self.axes[..], &other.axes].concat(),
        }
    }

    /// The point of its grid with this index. The last key changes fastest.
    pub(crate) fn nth(&self, mut index: u64) -> Point {
        let mut point = vec![0.0; self.axes.len()];
        for (coordinate, axis) in point.iter_mut().zip(&self.axes).rev() {
            let count = axis.count().unwrap_or(1);
            (*coordinate, index) = (axis.nth(index % count), index / count);
        }
        point
    }

    /// A table's key sorts before the keys within it, so setting these in order loses none.
    pub fn params(&self, point: &Point) -> BTreeMap<String, Value> {
        let values = self.axes.iter().zip(point).map(|(axis, coordinate)| axis.value(*coordinate));
        self.keys.iter().cloned().zip(values).collect()
    }

    /// How many points it has; `None` where there is no counting them.
    pub(crate) fn count(&self) -> Option<u64> {
        self.axes.iter().try_fold(1u64, |count, axis| Some(count.saturating_mul(axis.count()?)))
    }

    pub(crate) fn holds(&self, point: &Point) -> bool {
        let is_on =
            |(axis, coordinate): (&Axis, &f64)| (0.0..=1.0).contains(&axis.unit(*coordinate));
        point.len() == self.axes.len() && self.axes.iter().zip(point).all(is_on)
    }
}

#[cfg(test)]
pub(crate) fn parse(entries: &str) -> Space {
    use orchestrator_config::options::sweep::SweepOptions;
    use orchestrator_config::section::Section;
    let table = format!("[space]\n{entries}").parse().unwrap();
    Space::new(&SweepOptions::read(Section::new("sweep", table)).unwrap().space)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(entry: &str) -> Axis {
        parse(&format!("x = {{ {entry} }}")).axes.remove(0)
    }

    #[test]
    fn the_middle_of_a_log_range_is_its_geometric_mean() {
        assert!((axis("min = 1e-4, max = 1, log = true").at(0.5) - 0.01).abs() < 1e-15);
        assert_eq!(axis("min = -2, max = 6").at(0.25), 0.0);
    }

    #[test]
    fn whole_numbers_have_equal_cells_the_ends_included() {
        let axis = axis("min = 1, max = 4, integer = true");
        let values = [0.0, 0.24, 0.26, 0.49, 0.51, 0.74, 0.76, 1.0].map(|unit| axis.at(unit));
        assert_eq!(values, [1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0]);
    }

    #[test]
    fn points_are_round_numbers_without_repeats() {
        let values = |entry| match axis(entry) {
            Axis::List { values, .. } => Value::Array(values).to_string(),
            other => panic!("{other:?}"),
        };
        assert_eq!(
            values("min = 1e-3, max = 1, log = true, points = 4"),
            "[0.001, 0.01, 0.1, 1.0]"
        );
        assert_eq!(values("min = 0, max = 0.3, points = 4"), "[0.0, 0.1, 0.2, 0.3]");
        assert_eq!(values("min = 1, max = 3, integer = true, points = 9"), "[1, 2, 3]");
    }
}
