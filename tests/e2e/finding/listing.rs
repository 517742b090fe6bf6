//! `list` and `compare`.

use std::fs::{self, File};

use orchestrator_tests::{Lab, Signal, block, repository, send, succeed};
use serde_json::{Value, json};

use super::provenance::invocations;
use crate::crashes::rig::{Rig, assert_says, in_step, stop};
use crate::manual::support::{printed, write_experiment};
use crate::spine::support::{read_json, tiny};

/// One field of each run.
#[track_caller]
fn listed(lab: &Lab, arguments: &[&str], field: &str) -> Value {
    let json = lab.run(&[&["list"], arguments].concat()).completed().json;
    json["runs"].as_array().unwrap().iter().map(|run| run[field].clone()).collect()
}

fn copy_fixture(lab: &Lab, fixture: &str, to: &str) {
    fs::create_dir_all(lab.path(to)).unwrap();
    succeed(
        lab.program("cp").arg("-rT").arg(repository().join("tests/fixtures").join(fixture)).arg(to),
    );
}

#[test]
fn the_pages_commands_find_the_better_run_and_what_made_it_so() {
    let lab = tiny();
    write_experiment(&lab, &[]);
    let output = printed(&lab, &block("docs/runs.md", "orchestrator list"));
    let [first, second, list, compared] = &output[..] else { panic!("{output:?}") };
    let loss = |run: &Value| run["metrics"]["valid"]["loss"].as_f64().unwrap();
    assert!(loss(second) < loss(first));
    for (entry, result) in list["runs"].as_array().unwrap().iter().zip([second, first]) {
        for key in ["run_dir", "status", "steps", "objective", "metrics"] {
            assert_eq!(entry[key], result[key]);
        }
    }
    assert_eq!(listed(&lab, &[], "name"), json!(["experiment", "experiment"]));
    assert_eq!(compared["settings"], json!({ "optimizers.sgd.lr": [0.1, 0.5] }));
    assert_eq!(compared["metrics"]["valid.loss"], json!([loss(first), loss(second)]));
    let table = lab.run(&["compare", "runs/first", "runs/second"]).stderr;
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace())));
    assert!(rows.contains(&vec!["optimizers.sgd.lr", "0.1", "0.5"]), "{table}");
}

#[test]
fn runs_of_the_first_release_are_ordered_and_a_damaged_one_spoils_nothing() {
    let lab = Lab::new();
    let names = ["a", "b", "c", "d\n\u{1b}[2J"];
    for (name, loss, accuracy) in [(0, 0.3, 0.7), (1, 0.1, 0.5), (2, 0.2, 0.9), (3, 0.0, 0.0)] {
        let (name, folder) = (names[name], format!("runs/{name}"));
        copy_fixture(&lab, "run-1/run", &folder);
        let (file, text) = (format!("{folder}/experiment.toml"), json!(name).to_string());
        lab.write(&file, lab.read(&file).replacen("\"experiment\"", &text, 1));
        let mut result = read_json(lab.path(&folder).join("result.json"));
        result["objective"] = json!({ "metric": "valid.loss", "goal": "min", "value": loss });
        result["metrics"]["valid"] = json!({ "loss": loss, "auroc": accuracy, "own": accuracy });
        lab.write(&format!("{folder}/result.json"), result.to_string());
    }
    lab.write("runs/3/result.json", "{\"sta");
    let [a, b, c, d] = names;
    assert_eq!(listed(&lab, &[], "name"), json!([b, c, a, d]));
    // The last has the score of its checkpoint, which is above 0.5.
    assert_eq!(listed(&lab, &["--sort=valid.auroc"], "name"), json!([c, a, d, b]));
    assert_eq!(listed(&lab, &["--sort=valid.own", "--goal=max"], "name"), json!([c, a, b, d]));
    assert_says(&lab.run(&["list", "--sort=valid.own"]).stderr, &["no known direction"]);
    lab.run(&["list", "--sort=valid.los"]).refused(&["did you mean `valid.loss`"]);
    lab.run(&["list", "nowhere"]).refused(&["nowhere"]);

    let list = lab.run(&["list"]);
    assert_says(&list.stderr, &["runs/3/result.json: the file is damaged", "d��[2J  lost"]);
    assert_eq!(list.stderr.lines().count(), 6, "{}", list.stderr);
    assert_eq!(list.json["runs"][3]["steps"], 9);
    let compared = lab.run(&["compare", "runs/0", "runs/3"]).completed();
    assert_eq!(compared.json["settings"], json!({ "name": [a, d] }));
    assert_eq!(compared.json["metrics"]["valid.own"], json!([0.7, null]));
    assert!(!compared.stderr.contains('\u{1b}'));

    lab.write("runs/0/experiment.toml", "name = ");
    assert_eq!(listed(&lab, &[], "name"), json!([b, c, null, d]));
    lab.run(&["compare", "runs/0", "runs/1"]).refused(&["experiment.toml:1:"]);
    lab.run(&["compare", "runs/1", "nowhere"]).refused(&["nowhere holds no run"]);
    lab.run(&["compare", "runs/1"]).refused(&["RUN_DIR"]);
    copy_fixture(&lab, "sweep-1/sweep", "sweep");
    assert_eq!(listed(&lab, &["sweep"], "status"), json!(["completed"]));
}

#[test]
fn a_run_is_running_then_lost_then_failed_and_looking_keeps_no_command_out() {
    let rig = Rig::new(1);
    let running = rig.begin_until_held(&[in_step("hold", 9, 0)], &[]);
    assert_eq!(listed(&rig, &["run"], "status"), json!(["running"]));
    rig.run(&["resume", "run"]).refused(&["in use by another command"]);

    let worker = rig.worker(0).pid;
    stop(worker);
    running.signal(Signal::SIGKILL);
    send(worker, Signal::SIGKILL);
    rig.wait_for_all_to_exit();
    assert_eq!(listed(&rig, &["run"], "status"), json!(["lost"]));
    assert_eq!(listed(&rig, &["run"], "steps"), json!([6]));
    assert_eq!(invocations(&rig, "run").len(), 1);

    // As a `list` does that is looking just now.
    let reader = File::open(rig.path("run/.lock")).unwrap();
    reader.lock_shared().unwrap();
    let resuming = rig.begin(&[in_step("panic", 8, 0)], &[]);
    let descriptors = format!("/proc/{}/fd", resuming.pid());
    orchestrator_tests::wait_for("the command to try the lock", || {
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.find(|each| fs::read_link(each.path()).is_ok_and(|file| file.ends_with(".lock")))
    });
    reader.unlock().unwrap();
    resuming.finish().with_code(1);
    assert_eq!(listed(&rig, &["run"], "status"), json!(["failed"]));
}
