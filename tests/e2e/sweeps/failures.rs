use orchestrator_tests::{Signal, send};
use serde_json::json;

use super::*;

#[test]
fn failed_trials_keep_their_cause_and_are_never_best() {
    let lab = landscape(
        r#"sampler = "grid"
        space."model.fault".choices = ["panic", "abort", "nan_loss", "nan_height", "typo", "none"]"#,
    );
    let sweep = lab.run(SWEEP).completed();
    let kinds = json!(["panic", "signal", "non_finite", "non_finite", "error", null]);
    assert_eq!(json!(column(&sweep.json, "/failure/kind")), kinds);
    assert_eq!(column(&sweep.json, "/status")[..5], ["failed"; 5]);
    assert_eq!(column(&sweep.json, "/objective")[..5], [const { Value::Null }; 5]);
    // The first three scored as well as this one before they failed, and ties go to the earliest.
    assert_eq!(sweep.json["best"]["number"], 6);
    assert_said(&sweep, "fell off a cliff");
    assert!(lab.read("sweep/trials.csv").contains("valid.height was never finite"));
}

#[test]
fn a_sweep_whose_every_trial_stalls_fails_and_says_why() {
    let lab = landscape("trials = 2\nparallel = 2\nspace.variables.x = { min = 0, max = 1 }");
    let stalling = ["model.fault=stall", "launch.stall_timeout=2s"];
    let sweep = lab.run(&with(SWEEP, &stalling)).with_code(1);
    assert_eq!(sweep.json["status"], "failed");
    assert_eq!(sweep.json["best"], Value::Null);
    assert_eq!(sweep.json["failure"]["kind"], "stall");
    let cause = sweep.json["trials"][0]["failure"]["message"].as_str().unwrap();
    assert_eq!(
        sweep.message(),
        format!("no trial completed; 2 of 2 ended as trial 1 did: {cause}")
    );
    assert_said(&sweep, sweep.message());
    assert!(!lab.path("sweep/best.toml").exists());
}

#[test]
fn neither_an_impossible_pair_nor_a_killed_supervisor_stops_the_sweep() {
    let lab = landscape(
        r#"sampler = "grid"
        space.optimizers.sgd.momentum.choices = [0, 0.9]
        space.optimizers.sgd.nesterov.choices = [true, false]
        trials = 3"#,
    );
    close_gate(&lab, 2);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 2);
    let mut others = lab.processes().into_iter().filter(|each| each.pid != running.pid());
    send(others.find(|each| each.name == "orchestrator").unwrap().pid, Signal::SIGKILL);
    let sweep = running.finish().completed();
    assert_eq!(column(&sweep.json, "/status"), ["failed", "failed", "completed"]);
    let causes = column(&sweep.json, "/failure");
    assert!(causes[0]["message"].as_str().unwrap().contains("needs a `momentum`"), "{causes:?}");
    assert_eq!(causes[1]["signal"], 9);
    assert_said(&sweep, "only the first 3 of the grid's 4 points");
}

#[test]
fn a_folder_that_cannot_be_written_ends_the_sweep_and_loses_no_trial() {
    let lab = landscape("trials = 2\nspace.variables.x = { min = 0, max = 1 }");
    close_gate(&lab, 1);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 1);
    std::fs::create_dir(lab.path("sweep/best.toml")).unwrap();
    open_gate(&lab, 1);
    let sweep = running.finish().with_code(1);
    assert!(sweep.message().contains("best.toml"), "{}", sweep.message());
    assert_eq!(column(&sweep.json, "/status"), ["completed"]);
    assert_eq!(column(&read_json(&lab, "sweep/sweep.json"), "/status"), ["completed"]);
}
