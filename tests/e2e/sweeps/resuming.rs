use std::fs;

use orchestrator_tests::{Signal, json_lines};
use serde_json::json;

use super::*;

const THREE: &str = "sampler = 'grid'\nspace.variables.slope.choices = [12, 4, 8]";

/// Stops a sweep while its second trial is in its third epoch, with `stop`, and resumes it.
fn survives(stop: impl FnOnce(&Lab, orchestrator_tests::Running) -> orchestrator_tests::Running) {
    let lab = landscape(THREE);
    close_gate(&lab, 2);
    let running = lab.start(SWEEP);
    wait_at_gate(&lab, 2);
    lab.run(&["resume", "sweep"]).refused(&["in use by another command"]);
    assert_eq!(read_json(&lab, "sweep/result.json")["best"]["number"], 1);
    let first = lab.read("sweep/trials/0001/result.json");
    let second = "sweep/trials/0002/metrics.jsonl";
    let begun =
        wait_for("two epochs", || Some(lab.read(second)).filter(|text| text.lines().count() == 4));

    let resumed = stop(&lab, running).finish().completed();
    assert_eq!(column(&resumed.json, "/status"), ["completed"; 3]);
    for (value, above) in column(&resumed.json, "/objective").iter().zip([3.0, 1.0, 2.0]) {
        assert_near(value, BRANIN_AT_ORIGIN + above);
    }
    // Both hold times, so they would differ had anything been done again.
    assert_eq!(lab.read("sweep/trials/0001/result.json"), first);
    assert!(lab.read(second).starts_with(&begun));
    // The slope doesn't touch the weight, so the unbroken first trial shows how it should have
    // gone.
    let losses = |trial| {
        let records = json_lines(lab.path(format!("sweep/trials/{trial}/metrics.jsonl")));
        records.iter().map(|record| record["metrics"]["loss"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(losses("0002"), losses("0001"));
    assert_eq!(lab.processes().len(), 0);
}

#[test]
fn ctrl_c_saves_the_running_trial_and_resume_continues_it() {
    survives(|lab, running| {
        running.signal_group(Signal::SIGINT);
        let stopped = running.finish().with_code(130);
        assert_eq!(stopped.json["status"], "interrupted");
        assert_eq!(column(&stopped.json, "/status"), ["completed", "interrupted"]);
        assert_eq!(stopped.json["trials"][1]["failure"]["saved_step"], 4);
        assert_eq!(lab.processes().len(), 0);
        open_gate(lab, 2);
        lab.start(&["resume", "sweep"])
    });
}

#[test]
fn a_trial_that_is_stopped_by_itself_is_left_for_resume() {
    survives(|lab, running| {
        orchestrator_tests::send(lab.worker(0).pid, Signal::SIGTERM);
        let sweep = running.finish().completed();
        assert_eq!(column(&sweep.json, "/status"), ["completed", "interrupted", "completed"]);
        open_gate(lab, 2);
        lab.start(&["resume", "sweep"])
    });
}

#[test]
fn the_trials_of_a_killed_sweep_stop_and_an_early_resume_waits_for_them() {
    survives(|lab, running| {
        // Held, so that it is surely still there when the next command looks.
        let mut others = lab.processes().into_iter().filter(|each| each.pid != running.pid());
        let worker = others.find(|each| each.name == "orchestrator-worker").unwrap();
        orchestrator_tests::send(worker.pid, Signal::SIGSTOP);
        running.signal(Signal::SIGKILL);
        running.wait();
        let resumed = lab.start(&[SWEEP, &["--resume"]].concat());
        let has_said = |words| resumed.stderr().contains(words).then_some(());
        wait_for("the resumed sweep to wait", || has_said("waiting for the trials"));
        orchestrator_tests::send(worker.pid, Signal::SIGCONT);
        // With the gate closed, only the parent's death can have ended the old trial.
        wait_for("the old trial to end", || has_said("trials to run"));
        open_gate(lab, 2);
        resumed
    });
}

#[test]
#[ignore = "slow; make test-system"]
fn a_moved_sweep_given_more_trials_matches_an_unbroken_one_of_its_seed() {
    let lab = landscape(
        r#"trials = 12
        pruner = "asha"
        [sweep.space]
        "variables.x" = { min = -5, max = 10 }
        "variables.y" = { min = 0, max = 15 }"#,
    );
    let sweep = |folder, more: &[&str]| {
        let command =
            with(&["sweep", "experiment.toml", "--run-dir", folder], &["training.epochs=2"]);
        lab.run(&with(&command, more)).completed().json
    };
    let whole = sweep("whole", &[]);
    sweep("part", &["sweep.trials=5.0"]);
    fs::rename(lab.path("part"), lab.path("moved")).unwrap();
    let extended = lab.run(&["resume", "moved", "--set", "sweep.trials=12"]).completed().json;
    for pointer in ["/params", "/status", "/objective", "/metrics"] {
        assert_eq!(column(&extended, pointer), column(&whole, pointer), "{pointer}");
    }
    let statuses = column(&whole, "/status");
    assert!(statuses.len() == 12 && statuses.contains(&json!("pruned")), "{statuses:?}");
    assert_eq!(extended["trials"][0]["run_dir"], json!(lab.path("moved/trials/0001")));
    let other = sweep("other", &["sweep.trials=1", "seed=1"]);
    assert_ne!(other["trials"][0]["params"], whole["trials"][0]["params"]);
}

/// `sweep.json` as format 1 has it. Later versions must go on reading this very text.
const FORMAT_1: &str = r#"{
    "format": 1,
    "experiment": EXPERIMENT,
    "objective": { "metric": "valid.height", "goal": "min" },
    "integers": [],
    "trials": [{
        "number": 1, "point": [0.0], "threads": 1, "status": "completed", "objective": -7.0,
        "rungs": [], "metrics": { "test": { "height": -6.0 } }, "failure": null
    }]
}"#;

#[test]
fn a_stored_sweep_is_read_and_refuses_what_would_spoil_it() {
    let lab = landscape(THREE);
    lab.run(&with(SWEEP, &["sweep.trials=1"])).completed();
    let experiment = read_json(&lab, "sweep/sweep.json")["experiment"].to_string();
    let stored = FORMAT_1.replace("EXPERIMENT", &experiment);
    let resume = |state: &str, assignments: &[&str]| {
        lab.write("sweep/sweep.json", state);
        lab.run(&with(&["resume", "sweep"], assignments))
    };
    lab.run(SWEEP).refused(&["already holds a sweep", "--resume"]);
    resume(&stored, &["training.epochs=9"]).refused(&["training.epochs", "from 4 to 9"]);
    resume(&stored, &["sweep.space.variables.slope.choices=[1]"]).refused(&["comparable"]);
    resume(&stored.replace("\"format\": 1", "\"format\": 2"), &[]).refused(&["newer", "format 2"]);
    resume(&stored[..40], &[]).refused(&["sweep.json", "damaged"]);
    resume(&stored.replace("[0.0]", "[3.0]"), &[]).refused(&["sweep.json", "damaged"]);

    fs::rename(lab.path("data.csv"), lab.path("moved.csv")).unwrap();
    fs::remove_file(lab.path("sweep/experiment.toml")).unwrap();
    let moved = ["train", "valid", "test"].map(|split| format!("data.{split}.path=moved.csv"));
    let resumed = resume(&stored, &moved.each_ref().map(String::as_str)).completed();
    assert_said(&resumed, "data.train.path has changed");
    assert_eq!(resumed.json["best"]["objective"], -7.0);
    assert_eq!(resumed.json["best"]["params"], json!({ "variables.slope": 12 }));
}

#[test]
fn a_resumed_sweep_refuses_other_samples_and_takes_the_same_ones_moved() {
    let lab = landscape(THREE);
    lab.run(&with(SWEEP, &["sweep.trials=1"])).completed();
    let stored = || ["sweep/sweep.json", "sweep/experiment.toml"].map(|name| lab.read(name));
    let before = stored();
    let resume = |assignments: &[&str]| lab.run(&with(&["resume", "sweep"], assignments));
    let other = "a,y\n1,0\n2,1\n3,0\n5,1\n";
    lab.write("other.csv", other);
    resume(&["sweep.trials=2", "data.valid.path=other.csv"]).refused(&["data.valid", "began with"]);
    fs::rename(lab.path("data.csv"), lab.path("moved.csv")).unwrap();
    lab.write("data.csv", other);
    resume(&["sweep.trials=2"]).refused(&["data.train", "began with"]);
    assert_eq!(stored(), before);

    let resumed =
        resume(&["sweep.trials=2", "data.train.path=moved.csv", "data.valid.path=moved.csv"])
            .completed();
    assert_eq!(column(&resumed.json, "/status"), ["completed"; 2]);
    assert_said(&resumed, "warning: data.test has other samples");
}

#[test]
fn a_sweep_over_the_data_itself_is_resumed() {
    let lab = landscape("sampler = 'random'\nspace.data.limit.choices = [2, 3, 4]");
    lab.run(&with(SWEEP, &["sweep.trials=1"])).completed();
    let resumed = lab.run(&["resume", "sweep", "--set", "sweep.trials=2"]).completed();
    assert_eq!(column(&resumed.json, "/status"), ["completed"; 2]);
    // All three splits are one file here.
    let mut lines = resumed.stderr.lines().filter(|line| !line.contains("the same file as train"));
    assert!(!lines.any(|line| line.contains("warning")), "{}", resumed.stderr);
}
