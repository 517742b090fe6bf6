//! No wrong answer comes quietly, and no ordinary input is refused. The modules here pass their
//! input on as logits, so every expected number is worked out by hand.

mod classes;
mod hazards;
mod limits;
mod modules;
mod warnings;

use std::fs;

use orchestrator_tests::{Finished, Lab, json_lines};
use serde_json::Value;

use crate::pytorch::fixture;
use crate::spine::support::with_settings;

/// An experiment on that module of `pytorch/reference.py`, which learns nothing.
fn with_module(module: &str, tables: &str) -> Lab {
    let lab = Lab::new();
    lab.write("project/net.pt", fs::read(fixture(module)).unwrap());
    let model = "model = { type = 'torchscript', path = 'net.pt' }\noptimizers.sgd.lr = 0";
    lab.write("project/experiment.toml", format!("{model}\n{tables}"));
    lab
}

const TABLES: &str = "data = { target = 'y', train.path = 'train.csv', test.path = 'test.csv' }
metrics.accuracy = {}
";

/// Each row is a label, and which of `width` features is 1.
fn write_splits(lab: &Lab, width: usize, rows: &[(&str, usize)]) {
    let header = String::from_iter((0..width).map(|column| format!("x{column},")));
    for (split, hot) in [("train", "1,"), ("test", "2,")] {
        let row = |(label, at): &(&str, usize)| {
            String::from_iter((0..width).map(|column| if column == *at { hot } else { "0," }))
                + label
                + "\n"
        };
        lab.write(
            &format!("project/{split}.csv"),
            format!("{header}y\n{}", String::from_iter(rows.iter().map(row))),
        );
    }
}

#[track_caller]
fn train(lab: &Lab, run_dir: &str, settings: &[&str]) -> Finished {
    lab.run(&with_settings(&["run", "project/experiment.toml", "--run-dir", run_dir], settings))
}

#[track_caller]
fn predictions(lab: &Lab, run_dir: &str, settings: &[&str]) -> Vec<Value> {
    let predict = ["predict", run_dir, "--split", "test", "--output", "rows.jsonl"];
    lab.run(&with_settings(&predict, settings)).completed();
    json_lines(lab.path("rows.jsonl")).iter().map(|row| row["prediction"].clone()).collect()
}
