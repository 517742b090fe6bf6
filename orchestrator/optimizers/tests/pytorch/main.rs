//! Optimizers and schedules against PyTorch's own results, which `reference.py` writes.

mod optimizers;
mod options;
mod schedules;

use serde::de::DeserializeOwned;

fn cases<T: DeserializeOwned>(lines: &str) -> Vec<T> {
    let cases: Vec<T> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

/// Reads `name = { key = value }`.
fn parse<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, what: &dyn std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{what:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let close = (found - expected).abs() <= tolerance;
        assert!(close, "value {index} is {found}, not {expected}, for {what:?}");
    }
}
