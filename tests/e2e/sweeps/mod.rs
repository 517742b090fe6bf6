//! `orchestrator sweep`, `schema`, and the scripts that search from outside.

mod failures;
mod idle;
mod machine;
mod refusals;
mod repeats;
mod resuming;
mod searching;
mod system;

use std::path::Path;

use orchestrator_tests::{Finished, Lab, plugin, wait_for};
use serde_json::Value;

/// Branin's function at (0, 0): 36 + 10 (1 - 1/8π) + 10.
const BRANIN_AT_ORIGIN: f64 = 56.0 - 1.25 / std::f64::consts::PI;

const SWEEP: &[&str] = &["sweep", "experiment.toml", "--run-dir", "sweep"];

/// A lab with an experiment on the `landscape` model, whose `[sweep]` table holds `sweep`.
fn landscape(sweep: &str) -> Lab {
    let lab = Lab::new();
    lab.write("data.csv", "a,y\n1,0\n2,1\n3,0\n4,1\n");
    let experiment = format!(
        r#"
        model = {{ plugin = "{}", gates = "gates" }}
        training = {{ epochs = 4, batch_size = 2 }}
        objective.metric = "valid.height"
        launch.grace = "6s"
        optimizers.sgd.lr = 0.01
        variables = {{ x = 0, y = 0, slope = 0 }}
        [data]
        target = "y"
        task = "regression"
        train.path = "data.csv"
        valid.path = "data.csv"
        test.path = "data.csv"
        [sweep]
        {sweep}"#,
        plugin("test-landscape")
    );
    lab.write("experiment.toml", experiment);
    lab
}

fn with<'a>(command: &[&'a str], assignments: &[&'a str]) -> Vec<&'a str> {
    let flags = assignments.iter().flat_map(|assignment| ["--set", assignment]);
    command.iter().copied().chain(flags).collect()
}

/// Makes the trial with this number wait in its third epoch.
fn close_gate(lab: &Lab, trial: u32) {
    lab.write(&format!("gates/{trial:04}"), "");
}

fn wait_at_gate(lab: &Lab, trial: u32) {
    let sign = lab.path(format!("gates/{trial:04}.waiting"));
    wait_for("a trial to reach its gate", || sign.exists().then_some(()));
}

fn open_gate(lab: &Lab, trial: u32) {
    std::fs::remove_file(lab.path(format!("gates/{trial:04}"))).unwrap();
}

#[track_caller]
fn read_json(lab: &Lab, name: impl AsRef<Path>) -> Value {
    serde_json::from_str(&lab.read(name)).unwrap()
}

/// One value of each trial, by its JSON pointer.
fn column(sweep: &Value, pointer: &str) -> Vec<Value> {
    let trials = sweep["trials"].as_array().unwrap().iter();
    trials.map(|trial| trial.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    let near = value.as_f64().is_some_and(|value| (value - expected).abs() < 1e-5);
    assert!(near, "{value} is not {expected}");
}

#[track_caller]
fn assert_said(finished: &Finished, words: &str) {
    assert!(finished.stderr.contains(words), "`{words}` is not in:\n{}", finished.stderr);
}
