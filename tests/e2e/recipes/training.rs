//! How long a run goes on, when it validates, and what it trains.

use orchestrator_tests::{Finished, read_tensors};
use serde_json::{Value, json};

use super::bench::*;

fn validated(run: &Finished) -> Value {
    records(run, "valid", "epoch").iter().map(|record| record["step"].clone()).collect()
}

fn ending(run: &Finished) -> Value {
    json!([run.json["stop_reason"], run.json["epochs"], run.json["steps"]])
}

#[test]
fn max_steps_ends_in_mid_epoch_and_the_last_step_is_validated() {
    let steps = "
        training = { max_steps = 5, validate_every = '2 steps' }
        optimizers.sgd = { lr = 0.5, scheduler = 'polynomial' }
    ";
    let bench = Bench::new(&[PLAIN, steps]);
    let run = bench.run(2, &[]).completed();
    assert_eq!(ending(&run), json!(["max_steps", 2, 5]));
    assert_eq!(validated(&run), json!([2, 4, 5]));
    assert_close(&by_step(&run, "lr").into(), &json!([0.5, 0.4, 0.3, 0.2, 0.1]), 1e-12, "lr");
}

#[test]
fn validation_every_few_epochs_and_a_dropped_last_step() {
    let sets = ["training.epochs=5", "training.validate_every=2 epochs", "training.drop_last=true"];
    let bench = Bench::new(&[PLAIN]);
    let run = bench.run(1, &sets).completed();
    assert_eq!(ending(&run), json!(["epochs", 5, 10]));
    assert_eq!(validated(&run), json!([4, 8, 10]));
}

#[test]
fn max_time_counts_per_invocation_and_changes_no_weight() {
    let bench = Bench::new(&[CLASSIC, "training.max_time = '1ns'"]);
    let first = bench.run(2, &[]).completed();
    assert_eq!(ending(&first), json!(["max_time", 1, 1]));
    assert_eq!(ending(&bench.resume(&first, 1, &[]).completed()), json!(["max_time", 1, 2]));
    let rest = bench.resume(&first, 1, &["training.max_time=1h"]).completed();
    assert_eq!(ending(&rest), json!(["epochs", 4, 12]));
    assert_close(&as_json(&rest.weights()), &EXPECTED["classic"]["weights"], ROUNDING, "weights");
}

#[test]
fn validating_in_mid_epoch_disturbs_nothing() {
    let bench = Bench::new(&[STAGES]);
    let run = bench.run(1, &["training.validate_every=2 steps"]).completed();
    assert_close(&as_json(&run.weights()), &EXPECTED["stages"]["weights"], ROUNDING, "weights");
}

#[test]
fn early_stopping_with_a_stage_freezes_only_that_one() {
    let stopping = "
        training = { epochs = 4, stages = ['first', 'second'] }
        checkpoint.keep = 'all'
        handlers.scripted = { plugin = 'ARITHMETIC', scores = ['1', '2', '3', '4'] }
        handlers.early_stopping = { metric = 'valid.score', patience = 1, stage = 'second' }
    ";
    let bench = Bench::new(&[STAGES, stopping]);
    let run = bench.resume(&bench.broken_in(8, 2), 2, &[MENDED]).completed();
    assert_eq!(ending(&run), json!(["epochs", 4, 12]));
    let at = |step: u64| {
        read_tensors(run.run_dir().join(format!("checkpoints/step-{step:08}/model.safetensors")))
    };
    assert_ne!(at(3)["value.weight"], at(6)["value.weight"]);
    assert_eq!(at(6)["value.weight"], at(12)["value.weight"]);
    assert_ne!(at(9)["class.weight"], at(12)["class.weight"]);

    let other = "handlers.other={ type = 'early_stopping', metric = 'valid.score', patience = 2, \
                 stage = 'first' }";
    assert_eq!(ending(&bench.run(1, &[other]).completed()), json!(["early_stopping", 3, 9]));
}

#[test]
fn unmatched_parameters_are_frozen_and_check_lists_them() {
    let bench = Bench::new(&[PLAIN, "optimizers.sgd = { match = 'output.*', weight_decay = 0.1 }"]);
    let checked = bench.check(&[]).completed();
    let parameters = checked.json["plan"]["parameters"].as_array().unwrap();
    let owners =
        parameters.iter().map(|each| (each["name"].as_str().unwrap(), each["optimizers"].clone()));
    let expected = json!({ "output.bias": ["sgd"], "output.weight": ["sgd"], "trunk.bias": [], "trunk.weight": [] });
    assert_eq!(Value::from_iter(owners), expected);
    let frozen = checked.stderr.lines().filter(|line| line.ends_with("frozen"));
    assert_eq!(
        Vec::from_iter(frozen.flat_map(|line| line.split_whitespace().next())),
        ["trunk.bias", "trunk.weight"]
    );

    let run = bench.run(1, &["checkpoint.keep=all"]).completed();
    let early = read_tensors(run.run_dir().join("checkpoints/step-00000003/model.safetensors"));
    assert_eq!(early["trunk.weight"], run.weights()["trunk.weight"]);
    assert_ne!(early["output.weight"], run.weights()["output.weight"]);
}

#[test]
fn optimizers_that_no_loss_reaches_are_warned_of_once() {
    let bench = Bench::new(&[STAGES, "optimizers.adam.match = 'class.*'"]);
    let run = bench.run(2, &[]).completed();
    let warnings =
        Vec::from_iter(run.stderr.lines().filter(|line| line.contains("no loss depends")));
    assert!(
        matches!(warnings[..], [line] if line.contains("step 3") && line.contains("class.weight")),
        "{}",
        run.stderr
    );
}
