//! An experiment on the plugins of `test-arithmetic`, and ways to read what it logged.

use std::sync::LazyLock;

use orchestrator_tests::{Finished, Lab, Tensors, largest_difference, plugin};
use serde_json::Value;
use toml::Table;

pub const AVERAGED: &str = include_str!("experiments/averaged.toml");
pub const CATALOGUE: &str = include_str!("experiments/catalogue.toml");
pub const CLASSIC: &str = include_str!("experiments/classic.toml");
pub const PLAIN: &str = include_str!("experiments/plain.toml");
pub const STAGES: &str = include_str!("experiments/stages.toml");

/// What `reference.py` found.
pub static EXPECTED: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("expected.json")).unwrap());

/// Of a few dozen steps in single precision.
pub const ROUNDING: f64 = 1e-5;

const DEFAULTS: &str = r#"
    model = { plugin = "ARITHMETIC" }
    training = { shuffle = false, log_every = 1 }
    launch = { threads = 1 }
    [data]
    plugin = "ARITHMETIC"
    file = "data.json"
    train = { rows = [0, 23] }
    valid = { rows = [23, 34] }
"#;

pub struct Bench(pub Lab);

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(old)), toml::Value::Table(new)) => merge(old, new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

impl Bench {
    /// Each of `layers` is an experiment's text, and overrides those before it.
    pub fn new(layers: &[&str]) -> Self {
        let (lab, mut experiment) = (Lab::new(), Table::new());
        for layer in [DEFAULTS].iter().chain(layers) {
            let text = layer.replace("ARITHMETIC", &plugin("test-arithmetic"));
            merge(&mut experiment, text.parse().unwrap());
        }
        lab.write("experiment.toml", experiment.to_string());
        lab.write("data.json", include_str!("data.json"));
        Self(lab)
    }

    /// Trains and validates on all the rows of `data`.
    pub fn on(data: Value, layers: &[&str]) -> Self {
        let rows = data["input"].as_array().unwrap().len();
        let splits = format!("data.train.rows = [0, {rows}]\ndata.valid.rows = [0, {rows}]");
        let bench = Self::new(&[layers, &[&splits]].concat());
        bench.0.write("data.json", data.to_string());
        bench
    }

    #[track_caller]
    fn command(&self, words: [&str; 2], processes: u32, sets: &[&str]) -> Finished {
        let processes = processes.to_string();
        let mut arguments = [words, ["--processes", &processes]].concat();
        arguments.extend(sets.iter().flat_map(|set| ["--set", set]));
        self.0.run(&arguments)
    }

    #[track_caller]
    pub fn run(&self, processes: u32, sets: &[&str]) -> Finished {
        self.command(["run", "experiment.toml"], processes, sets)
    }

    #[track_caller]
    pub fn check(&self, sets: &[&str]) -> Finished {
        self.command(["check", "experiment.toml"], 1, sets)
    }

    #[track_caller]
    pub fn resume(&self, run: &Finished, processes: u32, sets: &[&str]) -> Finished {
        self.command(["resume", run.run_dir().to_str().unwrap()], processes, sets)
    }

    /// A run that a panic ends in this step, with the step before it saved.
    #[track_caller]
    pub fn broken_in(&self, step: u64, processes: u32) -> Finished {
        let panic = format!("model.mishaps=[{{ what = 'panic', step = {step} }}]");
        let broken = self.run(processes, &[&panic]).with_code(1);
        assert_eq!(broken.json["failure"]["saved_step"], step - 1, "{:#}", broken.json);
        broken
    }
}

/// Lets a broken run go on.
pub const MENDED: &str = "model.mishaps=[]";

pub fn records(run: &Finished, phase: &str, scope: &str) -> Vec<Value> {
    let is_wanted = |record: &Value| record["phase"] == phase && record["scope"] == scope;
    run.records().into_iter().filter(is_wanted).collect()
}

/// A metric of each training step; NaN where it is missing.
pub fn by_step(run: &Finished, name: &str) -> Vec<f64> {
    let value = |record: &Value| record["metrics"][name].as_f64().unwrap_or(f64::NAN);
    records(run, "train", "step").iter().map(value).collect()
}

/// Numbers may differ by `tolerance`, relative to 1 or to their size. `found` may have further
/// keys.
#[track_caller]
pub fn assert_close(found: &Value, expected: &Value, tolerance: f64, what: &str) {
    match (found, expected) {
        (Value::Object(_), Value::Object(entries)) => {
            for (key, expected) in entries {
                assert_close(&found[key], expected, tolerance, &format!("{what}.{key}"));
            }
        }
        (Value::Array(found), Value::Array(expected)) => {
            assert_eq!(found.len(), expected.len(), "the length of {what}");
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_close(found, expected, tolerance, &format!("{what}[{index}]"));
            }
        }
        _ => {
            let is_close = |(a, b): (f64, f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
            let is_close = found.as_f64().zip(expected.as_f64()).is_some_and(is_close);
            assert!(is_close, "{what} is {found}, and should be {expected}");
        }
    }
}

pub fn as_json(tensors: &Tensors) -> Value {
    tensors.iter().map(|(name, tensor)| (name.clone(), Value::from(tensor.values()))).collect()
}

/// The same weights and the same log, but for rounding.
#[track_caller]
pub fn assert_matches(found: &Finished, expected: &Finished) {
    let difference = largest_difference(&found.weights(), &expected.weights());
    assert!(difference < ROUNDING, "the weights differ by {difference}");
    assert!(!expected.records().is_empty());
    let log = |run: &Finished| run.records().iter().map(|each| each["metrics"].clone()).collect();
    assert_close(&log(found), &log(expected), ROUNDING, "the log");
}
