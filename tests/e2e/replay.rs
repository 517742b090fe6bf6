//! `replay`. `tests/python` holds its numbers against PyTorch's.

use std::collections::BTreeSet;

use orchestrator_tests::{Finished, block, succeed};
use serde_json::{Value, json};

use crate::crashes::rig::*;

#[track_caller]
fn replay(rig: &Rig, step: u64) -> Finished {
    rig.run(&["replay", "run", "--step", &step.to_string()])
}

fn listing(rig: &Rig) -> String {
    succeed(&mut rig.shell("find run -printf '%p %s %T@\\n' | sort"))
}

#[test]
fn a_step_of_several_ranks_comes_out_as_it_was_logged_and_the_run_is_left_alone() {
    let rig = Rig::with_tables(2, WITH_OBSERVER);
    let settings = ["training.log_grad_norm=parameters", "training.log_every=2"];
    let records = rig.go(&[], &settings).completed().records();
    let (before, heard) = (listing(&rig), rig.heard("watcher", "*"));
    // From the start, and from the checkpoint of step 42.
    for (step, is_resumed) in [(4, false), (46, true)] {
        let replayed = replay(&rig, step).completed();
        assert_eq!(replayed.stderr.contains("step-00000042"), is_resumed, "{}", replayed.stderr);
        let (json, logged) = (&replayed.json, records.iter().find(|it| it["step"] == step));
        let logged = &logged.unwrap()["metrics"];
        assert_eq!([&json["step"], &json["matches_log"]], [&json!(step), &json!(true)]);
        assert_eq!(json["loss"], logged["loss"]);
        let norms = json["grad_norms"].as_object().unwrap();
        assert_eq!(norms.len(), 6);
        norms
            .iter()
            .for_each(|(name, norm)| assert_eq!(*norm, logged[format!("grad_norm.{name}")]));

        let samples = json["samples"].as_array().unwrap();
        let losses = Vec::from_iter(samples.iter().map(|it| it["loss"].as_f64().unwrap()));
        assert!(losses.is_sorted_by(|a, b| a >= b), "{losses:?}");
        assert!((losses.iter().sum::<f64>() / 8.0 - json["loss"].as_f64().unwrap()).abs() < 1e-6);
        assert_eq!(BTreeSet::from_iter(samples.iter().map(|it| it["id"].as_str())).len(), 8);
    }
    assert_eq!(replay(&rig, 43).completed().json["matches_log"], Value::Null);
    assert_eq!((listing(&rig), rig.heard("watcher", "*")), (before, heard));
    rig.assert_tidy();

    let command = block("docs/training.md", "orchestrator replay").replace("runs/first", "run");
    assert_eq!(succeed(&mut rig.shell(&command.replace("4312", "7"))).matches("\"id\"").count(), 3);
}

#[test]
fn the_step_that_failed_names_its_samples_and_a_loss_that_differs_is_said_to() {
    let rig = Rig::new(1);
    let faults = Value::from([in_step("nan", 9, 0)]);
    let failure = rig.failure(&rig.go(faults.as_array().unwrap(), &[]), "non_finite");
    let mut command = rig.command(&["replay", "run", "--step", "9"]);
    let json: Value =
        serde_json::from_str(&succeed(command.env("TEST_FAULTS", faults.to_string()))).unwrap();
    let ids = json["samples"].as_array().unwrap().iter().map(|sample| sample["id"].clone());
    assert_eq!(
        (Value::from_iter(ids), &json["loss"]),
        (failure["sample_ids"].clone(), &Value::Null)
    );
    replay(&rig, 10).refused(&["only reached step 9"]);

    let mut lines = orchestrator_tests::json_lines(rig.path("run/metrics.jsonl"));
    lines[2]["metrics"]["loss"] = 7.into();
    rig.write("run/metrics.jsonl", String::from_iter(lines.iter().map(|it| format!("{it}\n"))));
    let replayed = replay(&rig, 3).completed();
    assert_eq!(replayed.json["matches_log"], false);
    assert_says(&replayed.stderr, &["isn't the one that was logged"]);
}

#[test]
fn more_epochs_change_no_step_but_other_processes_do_even_before_a_checkpoint_says_so() {
    let rig = Rig::new(1);
    let without_handlers =
        rig.read("experiment.toml").split("[handlers").next().unwrap().to_owned();
    rig.write("experiment.toml", without_handlers);
    let (last, longer) = ("checkpoint.keep=1", "training.epochs=12");
    rig.go(&[], &[last]).completed();
    rig.go(&[in_step("error", 63, 0)], &[last, longer]).with_code(1);
    assert!(!rig.saved_steps().contains(&STEPS));
    assert_eq!(replay(&rig, 51).completed().json["matches_log"], true);

    let _live =
        rig.begin_until_held(&[in_step("hang", 65, 1)], &[last, longer, "launch.processes=2"]);
    orchestrator_tests::wait_for("step 64's line", || {
        rig.read("run/metrics.jsonl").contains("\"step\":64,").then_some(())
    });
    replay(&rig, 64).refused(&["can't be reproduced", "after step 62"]);
}

#[test]
#[ignore = "slow; make test-system"]
fn a_change_is_crossed_only_with_the_checkpoint_at_which_it_was_made() {
    let (rig, all) = (Rig::new(1), "checkpoint.keep=all");
    rig.go(&[in_step("error", 10, 0)], &[all]).with_code(1);
    rig.go(&[in_step("error", 21, 0)], &[all, "optimizers.adam.lr=0.3"]).with_code(1);
    let harmless = [all, "optimizers.adam.lr=0.3", "launch.stall_timeout=1h"];
    rig.go(&[], &harmless).completed();
    std::fs::remove_dir_all(rig.path("run/checkpoints/step-00000020")).unwrap();
    for step in [9, 12, 23] {
        assert_eq!(replay(&rig, step).completed().json["matches_log"], true, "step {step}");
    }
    std::fs::remove_dir_all(rig.path("run/checkpoints/step-00000009")).unwrap();
    for step in [8, 12] {
        replay(&rig, step).refused(&["can't be reproduced", "after step 9"]);
    }
    let with = |setting| rig.run(&["replay", "run", "--step", "23", setting]);
    with("--set=optimizers.adam.lr=1").refused(&["optimizers.adam.lr", "keeps the run's settings"]);
    with("--processes=2").refused(&["one process"]);
    replay(&rig, 0).with_code(2);
    rig.write("train.csv", table("train", 47));
    replay(&rig, 2).refused(&["data.train", "its samples"]);
}
