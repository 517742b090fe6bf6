//! `extends` through the commands; `config`'s own tests have the rules.

use std::fs;

use orchestrator_tests::block;
use serde_json::json;

use crate::cluster::pair::Pair;
use crate::crashes::rig::{Rig, assert_says};
use crate::spine::support::{TINY, tiny};

#[test]
fn a_file_that_extends_another_runs_as_the_whole_would_and_its_run_needs_neither() {
    let lab = tiny();
    lab.write("base.toml", TINY);
    lab.write("mine/wide.toml", block("docs/experiment.md", "extends ="));
    let command = ["run", "mine/wide.toml", "--run-dir", "run", "--resume"];
    let extended = lab.run(&command).completed();
    let set = ["--set=model.hidden=[256, 256]", "--set=optimizers.sgd.momentum=0.9"];
    let whole = lab.run(&["run", "base.toml", set[0], set[1]]).completed();
    assert_eq!(extended.weights(), whole.weights());

    lab.write("base.toml", TINY.replace("epochs = 2", "epochs = 2\nshards = 0"));
    let refused = lab.run(&["check", "mine/wide.toml"]).refused(&["base.toml:13:"]);
    assert_says(&refused.stderr, &["shards = 0"]);
    lab.write("base.toml", TINY.replace("shuffle = false", "shuffle = true"));
    lab.run(&command).refused(&["base.toml:14:", "can't change"]);

    fs::remove_file(lab.path("base.toml")).unwrap();
    fs::remove_dir_all(lab.path("mine")).unwrap();
    assert_eq!(lab.run(&["resume", "run", "--set=training.epochs=3"]).completed().json["steps"], 6);
}

#[test]
#[ignore = "make test-system"]
fn a_sweep_that_extends_a_file_is_resumed_without_it_and_its_trials_are_listed() {
    let lab = tiny();
    let space = "[sweep.space]\n'data.test.path'.choices = ['test.csv', 'valid.csv']";
    lab.write("base.toml", format!("{TINY}{space}"));
    lab.write("mine/search.toml", "extends = '../base.toml'\nsweep.sampler = 'grid'");
    lab.run(&["sweep", "mine/search.toml", "--run-dir=runs/s", "--set=sweep.trials=1"]).completed();
    fs::remove_file(lab.path("base.toml")).unwrap();
    lab.run(&["resume", "runs/s", "--set=sweep.trials=2"]).completed();
    let listed = lab.run(&["list"]).completed().json;
    let runs = listed["runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["status"])), ["completed"; 2]);
    assert_says(&lab.read("runs/s/trials/0002/provenance.json"), &["trial.toml", "fingerprints"]);
    lab.run(&["compare", "runs/s", "runs/s"]).refused(&["is a sweep"]);
}

#[test]
#[ignore = "make test-system"]
fn each_node_resolves_its_own_files() {
    let rigs = [Rig::new(1), Rig::new(1)];
    for rig in &rigs {
        rig.write("mine/short.toml", "extends = '../experiment.toml'\ntraining.epochs = 1");
    }
    let command = ["run", "mine/short.toml", "--run-dir", "run"];
    assert_eq!(Pair::new(&rigs[0], &rigs[1]).go(&command, &[]).completed().json["epochs"], 1);
    let own = &super::provenance::invocations(&rigs[0], "run")[0];
    assert_eq!((&own["world_size"], &own["devices"]), (&json!(2), &json!(["cpu"])));
}
