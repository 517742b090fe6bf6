//! What may change when a run is resumed. Nothing is ever ignored: a change is applied, or refused.

use std::fs;
use std::io::Write;

use orchestrator_tests::{largest_difference, plugin};
use serde_json::json;

use super::rig::*;

/// A run that has failed in the middle of its second epoch.
fn broken(rig: Rig, settings: &[&str]) -> Rig {
    assert_eq!(rig.failure(&rig.go(&[in_step("error", 9, 0)], settings), "error")["saved_step"], 8);
    rig
}

#[test]
fn a_rebuilt_plugin_and_other_launch_and_checkpoint_settings_keep_the_bits() {
    let rig = Rig::new(1);
    fs::copy(plugin("test-faults"), rig.path("model.so")).unwrap();
    let rig = broken(rig, &["model.plugin=./model.so"]);
    let mut library = fs::File::options().append(true).open(rig.path("model.so")).unwrap();
    library.write_all(b"another build").unwrap();
    rig.go(&[in_step("error", 20, 0)], &["model.plugin=./model.so"]).with_code(1);

    let settings =
        ["launch.restarts=1", "launch.grace=1m", "checkpoint.every=7 steps", "checkpoint.keep=all"];
    let finished = rig.go(&[], &settings).completed();
    assert_says(&finished.stderr, &["model.plugin: ", "launch.grace: ", "checkpoint.every: "]);
    assert!([21, 28, 35, 42].iter().all(|step| rig.saved_steps().contains(step)));
    Bits::of(&finished).assert_same(unbroken(1));
}

#[test]
fn another_number_of_processes_changes_only_the_rounding() {
    let plain = "model.plain=true";
    let rig = broken(Rig::new(2), &[plain]);
    rig.go(&[in_step("error", 21, 0)], &[plain, "launch.processes=1"]).with_code(1);
    let resumed = rig.run(&["resume", "run", "--processes", "3"]).completed();
    assert_eq!(resumed.json["world_size"], 3);
    assert_says(&resumed.stderr, &["launch.processes: 1 → 3"]);
    let other = Rig::new(1);
    let whole = other.go(&[], &[plain]).completed();
    assert!(largest_difference(&resumed.weights(), &whole.weights()) < 1e-4);
    assert_eq!(resumed.records().len(), whole.records().len());
    assert!((resumed.metric("test", "loss") - whole.metric("test", "loss")).abs() < 1e-5);
}

#[test]
fn a_resumed_run_keeps_its_threads() {
    let rig = broken(Rig::new(1), &["launch.threads=3"]);
    rig.go(&[in_step("error", 10, 0)], &["launch.threads=auto"]).with_code(1);
    assert_says(&rig.read("run/checkpoints/step-00000009/state.json"), &["\"threads\": 3"]);
}

#[test]
fn more_epochs_continue_a_finished_run_and_no_more_train_nothing() {
    let rig = Rig::new(1);
    assert_eq!(rig.go(&[], &["training.epochs=5"]).completed().json["steps"], 30);
    let longer = rig.run(&["resume", "run", "--set", "training.epochs=8"]).completed();
    assert_says(&longer.stderr, &["training.epochs: 5 → 8"]);
    Bits::of(&longer).assert_same(unbroken(1));

    Bits::of(&rig.go(&[], &[]).completed()).assert_same(unbroken(1));
    assert_eq!(rig.last_step_heard(), None);
}

#[test]
fn another_learning_rate_applies_from_the_next_step() {
    let rig = Rig::new(1);
    let before = rig.go(&[in_step("error", 9, 0)], &[]).weights();
    let finished = rig.go(&[], &["optimizers.adam.lr=0.0"]).completed();
    assert_says(&finished.stderr, &["optimizers.adam.lr: 0.03 → 0.0; applies from the next step"]);
    assert_eq!(finished.weights()["last.weight"], before["last.weight"]);
    for record in finished.records().iter().filter(|record| record["scope"] == "step") {
        let rate = if record["step"].as_u64() <= Some(8) { 0.03 } else { 0.0 };
        assert_eq!(record["metrics"]["lr"], rate);
    }
}

#[test]
fn handlers_may_be_swapped_added_and_removed() {
    let rig = broken(Rig::with_tables(1, "[handlers.early_stopping]\npatience = 99\n"), &[]);
    let file = rig.read("experiment.toml");
    let (head, early_stopping) = file.split_at(file.find("[handlers.early_stopping]").unwrap());
    let (head, witness) = head.split_at(head.find("[handlers.witness]").unwrap());
    rig.write("experiment.toml", [head, early_stopping, witness].concat());
    let swapped = rig.go(&[in_step("error", 15, 0)], &[]);
    assert!(!swapped.stderr.contains('→'), "{}", swapped.stderr);
    assert_eq!(rig.exception_seen_by("witness")["steps_seen"], 14);

    rig.write(
        "experiment.toml",
        [head, &witness.replace(".witness]", ".newcomer]"), witness].concat(),
    );
    let finished = rig.go(&[], &[]).completed();
    assert_says(&finished.stderr, &["it starts with a fresh state", "its state is dropped"]);
    assert_eq!(rig.heard("newcomer", "run_end")[0]["steps_seen"], STEPS - 14);
    Bits::of(&finished).assert_same(unbroken(1));
}

#[test]
fn early_stopping_keeps_count_through_a_crash() {
    // No later score is better by this much, so epochs 2, 3 and 4 are the bad ones.
    let rig = Rig::with_tables(1, "[handlers.early_stopping]\npatience = 3\nmin_delta = 100\n");
    rig.go(&[in_step("error", 3 * STEPS_PER_EPOCH + 1, 0)], &[]).with_code(1);
    for last_step in [Some(24), None] {
        let result = rig.go(&[], &[]).completed().json;
        assert_eq!(json!([result["stop_reason"], result["epochs"]]), json!(["early_stopping", 4]));
        assert_eq!(rig.last_step_heard(), last_step);
    }
}

#[test]
fn a_change_that_cannot_be_honoured_is_refused_by_name_and_costs_nothing() {
    let rig = broken(Rig::new(1), &[]);
    rig.write("other.csv", table("other", 48));
    let files = || {
        ["experiment.toml", "metrics.jsonl", "result.json"]
            .map(|name| rig.read(format!("run/{name}")))
    };
    let before = files();
    // The first stands for all that the experiment alone decides, which `config` tests.
    let refusals = [
        ("seed=1", "order of the data"),
        ("training.epochs=1", "already at step 8"),
        ("optimizers.adam.amsgrad=true", "optimizers.adam.amsgrad: it no longer matches"),
        ("data.train.path=other.csv", "samples aren't those"),
        ("data.valid.path=other.csv", "samples aren't those"),
        ("data.normalize=standard", "aren't those"),
        ("model.width=9", "`first.weight` is [8, 4] in the file and [9, 4] here"),
        ("model.plain=true", "norm.weight"),
    ];
    for (setting, why) in refusals {
        let table = setting.split(['.', '=']).next().unwrap();
        rig.go(&[], &[setting]).refused(&[table, why]);
    }
    let data = rig.read("train.csv");
    rig.write("train.csv", data.replacen("train7,0.", "train7,5.", 1));
    rig.run(&["resume", "run"]).refused(&["data.train", "samples aren't those"]);
    assert_eq!(files(), before);

    // The same samples may move.
    rig.write("elsewhere.csv", data);
    Bits::of(&rig.go(&[], &["data.train.path=elsewhere.csv"]).completed()).assert_same(unbroken(1));
}

#[test]
fn a_run_in_instalments_of_max_time_ends_as_an_unbroken_one() {
    // No score is ever good enough, so each one that counted would lower the rate and spend
    // patience.
    let tables = "[optimizers.adam.scheduler]\ntype = 'reduce_on_plateau'\npatience = \
                  0\nthreshold = 0.99\n[handlers.early_stopping]\npatience = 2\nmin_delta = 100\n";
    let (rig, other) = (Rig::with_tables(1, tables), Rig::with_tables(1, tables));
    let whole = other.go(&[], &[]).completed();
    for step in 1..=3 {
        let result = rig.go(&[], &["training.max_time=1ns"]).completed().json;
        assert_eq!(json!([result["stop_reason"], result["steps"]]), json!(["max_time", step]));
        assert_eq!(result["objective"]["value"], result["metrics"]["valid"]["loss"]);
    }
    let rest = rig.go(&[], &[]).completed();
    assert_eq!(rest.weights(), whole.weights());
    for key in ["stop_reason", "steps", "metrics", "objective"] {
        assert_eq!(rest.json[key], whole.json[key], "{key}");
    }
}

#[test]
fn only_the_handler_that_stopped_a_run_can_reopen_it() {
    let rig = Rig::with_tables(1, "[handlers.early_stopping]\npatience = 1\nmin_delta = 100\n");
    let epochs = |settings: &[&str]| rig.go(&[], settings).completed().json["epochs"].clone();
    assert_eq!(epochs(&[]), 2);
    assert_eq!(epochs(&["handlers.tensorboard={}"]), 2);
    assert_eq!(epochs(&["handlers.early_stopping.patience=3"]), 4);
}

#[test]
fn a_schedule_goes_on_in_epochs_under_max_steps_if_told_to() {
    let schedule = "[optimizers.adam.scheduler]\ntype = 'step'\nstep_size = 2\n";
    let rig = broken(Rig::with_tables(1, schedule), &[]);
    let settings = ["training.max_steps=14", "optimizers.adam.scheduler.interval=epoch"];
    let records = rig.go(&[], &settings).completed().records();
    let last = records.iter().rfind(|record| record["scope"] == "step").unwrap();
    assert!((last["metrics"]["lr"].as_f64().unwrap() - 0.003).abs() < 1e-12, "{last}");
}

#[test]
fn files_that_are_not_a_runs_and_a_history_without_checkpoints_are_kept() {
    let rig = Rig::new(1);
    for name in ["result.json", "splits.json", "media.jsonl", "logs/rank-0.log"] {
        let file = rig.write(&format!("run/{name}"), "mine");
        rig.go(&[], &[]).refused(&[name, "overwrite"]);
        assert_eq!(rig.read(&file), "mine");
        fs::remove_file(file).unwrap();
    }
    rig.write("run/logs/rank-notes.txt", "mine");
    rig.go(&[], &["model.widht=1"]).refused(&["widht"]);
    assert_eq!(rig.read("run/logs/rank-notes.txt"), "mine");

    let rig = broken(rig, &[]);
    let history = rig.read("run/metrics.jsonl");
    fs::remove_dir_all(rig.path("run/checkpoints")).unwrap();
    rig.go(&[], &[]).refused(&["are gone"]);
    assert_eq!(rig.read("run/metrics.jsonl"), history);
}

#[test]
fn evaluate_refuses_what_would_give_a_misleading_score() {
    let rig = Rig::new(1);
    rig.go(&[], &["data.valid={ fraction = 0.25 }", "training.epochs=1"]).completed();
    rig.run(&["evaluate", "run", "--set=model.weights=other.safetensors"])
        .refused(&["--checkpoint"]);
    rig.write("train.csv", table("other", 48));
    rig.run(&["evaluate", "run", "--split=valid"]).refused(&["data.valid", "held out"]);
    let plateau = "optimizers.adam.scheduler={ type = 'reduce_on_plateau', metric = 'test.loss' }";
    rig.run(&["check", "experiment.toml", "--set", plateau]).refused(&["test runs once"]);
}
