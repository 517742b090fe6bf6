//! Early stopping and the best checkpoint, on scores that the tests script.

use orchestrator_tests::Finished;
use serde_json::json;

use super::support::{assert_near, handler, run, tiny};

/// Runs for as many epochs as there are `values`, unless early stopping, with `keys`, ends it.
fn stopping(processes: u32, values: &str, goal: &str, keys: &str) -> Finished {
    let settings: [&str; 3] = [
        &handler("scores", &format!("values = {values:?}, goal = {goal:?}")),
        &format!("handlers.early_stopping={{ metric = 'valid.score', {keys} }}"),
        &format!("training.epochs={}", values.split(' ').count()),
    ];
    run(&tiny(), processes, &settings).completed()
}

#[track_caller]
fn assert_ended(run: &Finished, reason: &str, epochs: u64) {
    assert_eq!((&run.json["stop_reason"], &run.json["epochs"]), (&json!(reason), &json!(epochs)));
}

#[test]
fn patience_counts_scores_in_a_row_that_do_not_improve() {
    let run = stopping(2, "5 6 4 4 7 1 0", "min", "patience = 2");
    assert_ended(&run, "early_stopping", 5);
    assert!(run.json["metrics"]["test"]["loss"].is_f64(), "a stopped run is still tested");
    assert_ended(&stopping(1, "5 6 4 4 7 1 0", "min", "patience = 3"), "epochs", 7);
}

#[test]
fn the_direction_is_the_metrics_own_unless_one_is_given() {
    let values = "1 2 3 2 1 9";
    assert_ended(&stopping(1, values, "max", "patience = 2"), "early_stopping", 5);
    assert_ended(&stopping(1, values, "max", "patience = 2, goal = 'min'"), "early_stopping", 3);
}

#[test]
fn an_improvement_must_exceed_min_delta_and_small_ones_add_up() {
    let keys = "patience = 2, min_delta = 1";
    assert_ended(&stopping(1, "10 9.25 8.5 8 7.5 0", "min", keys), "early_stopping", 5);
    assert_ended(&stopping(1, "1 1.5 2 9", "max", keys), "early_stopping", 3);
}

#[test]
fn early_stopping_follows_the_objective_by_default() {
    let settings = ["optimizers.sgd.lr=0", "training.epochs=9", "handlers.early_stopping={}"];
    assert_ended(&run(&tiny(), 1, &settings).completed(), "early_stopping", 4);
}

#[test]
fn a_metric_that_nothing_produces_or_that_has_no_direction_is_refused() {
    let lab = tiny();
    run(&lab, 1, &["handlers.early_stopping.metric=valid.acuracy"])
        .refused(&["handlers.early_stopping.metric", "did you mean `valid.accuracy`"]);
    run(&lab, 1, &[&handler("scores", "values = '1 2'"), "objective.metric=valid.score"])
        .refused(&["valid.score", "goal"]);
}

#[test]
fn the_best_is_chosen_over_the_whole_split_and_is_what_gets_tested() {
    let lab = tiny();
    lab.write("valid.csv", "a,b,label\n3,1,0\n1,2,1\n0,1,1\n");
    // However three samples are cut in two, each rank's own mean and the mean of the two means are
    // lowest in some epoch other than the third.
    let samples = "samples = [[0, 0, 12], [12, 0, 0], [3, 3, 3], [0, 5, 5], [5, 5, 0]]";
    let scores = handler("scores", &format!("goal = 'min', {samples}"));
    let settings = [&scores, "objective.metric=valid.score", "training.batch_size=3"];
    let whole = run(&lab, 2, &[&settings[..], &["training.epochs=5"]].concat()).completed();
    let objective = json!({ "metric": "valid.score", "goal": "min", "value": 3.0 });
    assert_eq!(whole.json["objective"], objective);
    assert!(whole.checkpoint("best").ends_with("step-00000006"));
    assert!(whole.checkpoint("last").ends_with("step-00000010"));

    let cut = ["training.epochs=3", "training.test_with=last"];
    let cut = run(&lab, 1, &[&settings[..], &cut].concat()).completed();
    for split in ["valid", "test"] {
        assert_near(whole.metric(split, "loss"), cut.metric(split, "loss"));
    }
}
