//! Where values lie on an axis, and its ticks.

use itertools::Itertools;
use orchestrator_store::number::to_four_digits;

/// A curve is flat to the eye when the axis reaches this many times its median.
const FLATTENING: f64 = 10.0;
/// How much of a logarithmic axis is added below it for zeros.
const ROOM_FOR_ZERO: f64 = 0.15;

/// In logarithms, where it is logarithmic.
pub struct Scale {
    low: f64,
    high: f64,
    pub is_log: bool,
    /// A logarithmic axis has no place for 0, so that gets one of its own at the start.
    has_zero: bool,
}

/// Whether a linear axis would flatten one of these curves, and a logarithmic one can hold them.
pub fn needs_log(curves: &[Vec<f64>]) -> bool {
    let Some((least, most)) = curves.iter().flatten().minmax().into_option() else { return false };
    let is_flattened = |curve: &Vec<f64>| {
        let sorted = curve.iter().filter(|value| **value > 0.0).sorted_by(|a, b| a.total_cmp(b));
        let sorted = sorted.collect_vec();
        let median = sorted.get(sorted.len().saturating_sub(1) / 2);
        median.is_some_and(|median| *most > *median * FLATTENING)
    };
    *least >= 0.0 && curves.iter().any(is_flattened)
}

impl Scale {
    pub fn linear(low: f64, high: f64) -> Self {
        Self { low, high, is_log: false, has_zero: false }
    }

    pub fn fit(values: impl Iterator<Item = f64> + Clone, is_log: bool) -> Self {
        let has_zero = is_log && values.clone().any(|value| value == 0.0);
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
        Self { low: low - margin, high: high + margin, is_log, has_zero }
    }

    /// From 0 at its start to 1 at its end.
    pub fn share(&self, value: f64) -> f64 {
        let place = if self.is_log { value.max(0.0).log10() } else { value };
        let room = if self.has_zero { ROOM_FOR_ZERO } else { 0.0 };
        (((place - self.low) / (self.high - self.low) + room) / (1.0 + room)).clamp(0.0, 1.0)
    }

    /// At 1, 2 or 5 times a power of ten.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let span = self.high - self.low;
        let values = if !self.is_log {
            self.multiples(round_step(span)).collect_vec()
        } else if span > 2.2 {
            self.multiples(round_step(span).max(1.0)).map(|power| 10f64.powf(power)).collect()
        } else {
            let powers = (0..4).map(|n| 10f64.powf(self.low.floor() + f64::from(n)));
            let values = powers.flat_map(|power| [power, 2.0 * power, 5.0 * power]);
            values.filter(|value| (self.low..=self.high).contains(&value.log10())).collect()
        };
        let values = self.has_zero.then_some(0.0).into_iter().chain(values);
        values.map(|value| (value, short(value))).collect()
    }

    fn multiples(&self, step: f64) -> impl Iterator<Item = f64> {
        let multiples = (0..7).map(move |n| ((self.low / step).ceil() + f64::from(n)) * step);
        multiples.take_while(|tick| *tick <= self.high)
    }
}

/// One that puts at most six ticks within `span`.
fn round_step(span: f64) -> f64 {
    let rough = span / 5.5;
    let power = 10f64.powf(rough.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps.find(|step| *step >= rough).unwrap_or(10.0 * power)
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

    fn ticks(values: &[f64], is_log: bool) -> Vec<String> {
        let ticks = Scale::fit(values.iter().copied(), is_log).ticks();
        ticks.into_iter().map(|tick| tick.1).collect()
    }

    #[test]
    fn ticks_are_round_numbers_within_the_range() {
        assert_eq!(ticks(&[0.03, 0.97], false), ["0", "0.2", "0.4", "0.6", "0.8", "1"]);
        assert_eq!(ticks(&[1e-4, 0.1], true), ["1e-4", "0.001", "0.01", "0.1"]);
        assert_eq!(ticks(&[0.3, 8.0], true), ["0.5", "1", "2", "5"]);
        assert_eq!(ticks(&[3.0, 3.0], false), ["2.8", "3", "3.2"]);
    }

    #[test]
    fn zero_has_a_place_of_its_own_on_a_log_axis() {
        let values = [0.0, 1.0, 1000.0];
        assert_eq!(ticks(&values, true), ["0", "1", "10", "100", "1000"]);
        let scale = Scale::fit(values.into_iter(), true);
        assert!(scale.share(0.0) == 0.0 && scale.share(1.0) > 0.15);
    }

    #[test]
    fn an_axis_is_logarithmic_only_where_a_curve_would_be_flat() {
        let calm = vec![2.3, 1.0, 0.5, 0.4, 0.3];
        assert!(!needs_log(std::slice::from_ref(&calm)));
        assert!(needs_log(&[vec![2.3, 1.0, 80.0, 0.4, 0.0]]));
        assert!(needs_log(&[calm, vec![900.0; 50]]), "another curve flattens it");
        assert!(!needs_log(&[vec![2.3, 1.0, 80.0, 0.4, -0.3]]));
        assert!(!needs_log(&[vec![0.0, 0.0, 0.0, 3.0], vec![]]));
    }
}
