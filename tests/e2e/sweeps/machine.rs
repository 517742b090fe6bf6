//! Faults that are the machine's and no trial's, and launchers.

use std::fs;

use orchestrator_tests::Running;

use super::{SWEEP, assert_said, close_gate, column, landscape, open_gate, wait_at_gate};
use crate::crashes::rig::{Rig, With, fault};

const THREE: &str = "sampler = 'grid'\nspace.'variables.x'.choices = [1, 2, 3]";

#[test]
fn a_disk_that_takes_no_more_stops_the_sweep_and_resume_does_that_trial() {
    let rig = Rig::with_tables(1, "[sweep]\nspace.seed.choices = [1, 2]");
    let mut command = rig.command(&[SWEEP, &["--set", "training.epochs=1"]].concat());
    let full = fault("model", "step", "limit_files").with("step", 2).with("amount", 500);
    command.env("TEST_FAULTS", format!("[{full}]"));
    let stopped = Running::start(command).finish().with_code(1);
    assert_eq!(stopped.json["status"], "failed");
    assert!(stopped.message().contains("the machine failed trial 1"), "{}", stopped.message());
    assert_eq!(column(&stopped.json, "/status"), ["interrupted"]);
    assert_eq!(
        column(&rig.run(&["resume", "sweep"]).completed().json, "/status"),
        ["completed"; 2]
    );
}

#[test]
fn a_trial_that_is_too_large_for_the_disk_stops_the_sweep_only_once() {
    let rig = Rig::with_tables(1, "[sweep]\nspace.seed.choices = [1, 2]");
    let statuses = |arguments: &[&str]| {
        let mut command = rig.command(arguments);
        let full = fault("model", "step", "limit_files").with("step", 2).with("amount", 500);
        command.env("TEST_FAULTS", format!("[{full}]"));
        column(&Running::start(command).finish().with_code(1).json, "/status")
    };
    assert_eq!(statuses(&[SWEEP, &["--set", "training.epochs=1"]].concat()), ["interrupted"]);
    assert_eq!(statuses(&["resume", "sweep"]), ["failed", "interrupted"]);
    assert_eq!(
        column(&rig.run(&["resume", "sweep"]).completed().json, "/status"),
        ["completed"; 2]
    );
}

#[test]
fn a_trial_on_replaced_data_gets_a_warning() {
    let lab = landscape("sampler = 'grid'\nspace.'variables.x'.choices = [1, 2]");
    close_gate(&lab, 1);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 1);
    lab.write("other.csv", "a,y\n5,0\n6,1\n7,0\n8,1\n");
    fs::rename(lab.path("other.csv"), lab.path("data.csv")).unwrap();
    open_gate(&lab, 1);
    let sweep = running.finish().completed();
    assert_said(&sweep, "trial 2 had other samples in `data.train` than the sweep began with");
    assert!(!sweep.stderr.contains("trial 1 had other"), "{}", sweep.stderr);
}

#[test]
fn data_that_the_space_changes_gets_no_warning() {
    let lab = landscape("sampler = 'grid'\nspace.'data.train.limit'.choices = [2, 4]");
    let sweep = lab.run(SWEEP).completed();
    assert_eq!(column(&sweep.json, "/status"), ["completed"; 2]);
    assert!(!sweep.stderr.contains("had other samples"), "{}", sweep.stderr);
}

#[test]
fn data_that_vanishes_fails_no_trial() {
    let lab = landscape(THREE);
    close_gate(&lab, 1);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 1);
    fs::rename(lab.path("data.csv"), lab.path("away.csv")).unwrap();
    open_gate(&lab, 1);
    assert_eq!(
        column(&running.finish().with_code(1).json, "/status"),
        ["completed", "interrupted"]
    );
    fs::rename(lab.path("away.csv"), lab.path("data.csv")).unwrap();
    assert_eq!(
        column(&lab.run(&["resume", "sweep"]).completed().json, "/status"),
        ["completed"; 3]
    );
}

#[test]
fn a_sweep_whose_folder_is_moved_stops_and_goes_on_there() {
    let lab = landscape(THREE);
    close_gate(&lab, 1);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 1);
    fs::rename(lab.path("sweep"), lab.path("moved")).unwrap();
    open_gate(&lab, 1);
    let stopped = running.finish().with_code(1);
    assert!(
        stopped.message().ends_with("/moved") && !lab.path("sweep").exists(),
        "{}",
        stopped.message()
    );
    assert_eq!(
        column(&lab.run(&["resume", "moved"]).completed().json, "/status"),
        ["completed"; 3]
    );
}

#[test]
fn of_a_launchers_tasks_only_the_first_sweeps() {
    let lab = landscape("space.'variables.x'.choices = [1]");
    let task = |number: &str| {
        let mut command = lab.command(&["sweep", "experiment.toml"]);
        let two = ["STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"].map(|name| (name, "2"));
        let others = [("JOB_ID", "5"), ("STEP_ID", "0"), ("STEP_NUM_NODES", "1"), ("NODEID", "0")];
        let all = others.into_iter().chain(two).chain([("PROCID", number), ("LOCALID", number)]);
        command.envs(all.map(|(name, value)| (format!("SLURM_{name}"), value)));
        Running::start(command)
    };
    assert_eq!(task("1").wait(), (Some(0), String::new(), String::new()));
    assert!(!lab.path("runs").exists());
    assert_said(&task("0").finish().completed(), "the launcher has started 2 tasks");
    assert_said(&task("one").finish().completed(), "a sweep of its own: SLURM_PROCID is `one`");
}
