//! While all goes well.

use std::io::Write;
use std::net::TcpStream;

use orchestrator_tests::{Running, Signal, json_lines, wait_for};

use super::pair::{Both, Pair, TRAIN};
use crate::crashes::rig::*;

#[test]
fn two_nodes_with_their_own_disks_train_evaluate_and_predict_as_one_machine() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let pair = Pair::new(&head, &other);
    let first = Running::start(pair.command(0, &TRAIN, &[]));
    let _silent = wait_for("node 0 to listen", || TcpStream::connect(&pair.master).ok());
    TcpStream::connect(&pair.master).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let misled = ["--nodes", "3", "--node-rank", "2", "--master", &pair.master];
    let (code, stdout, stderr) = other.start(&[&TRAIN[..], &misled].concat()).wait();
    assert_eq!((code, stdout.as_str()), (Some(2), ""));
    assert_says(&stderr, &["node 2 expects 3 nodes, and node 0 expects 2"]);

    let trained = Both([first, Running::start(pair.command(1, &TRAIN, &[]))]).finish().completed();
    assert_eq!(trained.json["world_size"], 2);
    Bits::of(&trained).assert_same(unbroken(2));
    assert_eq!(other.names("run/logs"), ["rank-1.log"]);
    assert_eq!(other.saved_steps(), [0; 0]);

    // A machine that has never seen the run.
    let newcomer = Rig::new(1);
    let pair = Pair::new(&head, &newcomer);
    let evaluated = pair.go(&["evaluate", "run"], &[]).completed();
    assert_eq!(evaluated.json["metrics"]["test"], trained.json["metrics"]["test"]);
    pair.go(&["predict", "run", "--split", "test", "--output", "rows.jsonl"], &[]).completed();
    let rows = json_lines(head.path("rows.jsonl"));
    let ids = Vec::from_iter(rows.iter().map(|row| row["id"].as_str().unwrap()));
    assert_eq!(ids, Vec::from_iter((0..16).map(|row| format!("test{row}"))));
    let loss = rows.iter().map(|row| row["loss"].as_f64().unwrap()).sum::<f64>() / 16.0;
    assert!((loss - trained.metric("test", "loss")).abs() < 1e-6);
    assert!(!newcomer.path("run").exists() && !newcomer.path("rows.jsonl").exists());
    [&head, &other, &newcomer].into_iter().for_each(Rig::assert_tidy);
}

#[test]
fn on_a_shared_disk_a_signal_to_the_other_node_stops_both_in_one_folder() {
    let rig = Rig::new(1);
    let pair = Pair::new(&rig, &rig);
    let both = pair.begin(&["run", "experiment.toml"], &held_in_step(4, 1)).until_held(&rig);
    both.0[1].signal(Signal::SIGUSR1);
    wait_to_say(&both.0[0], "saving and stopping");
    rig.release();
    let stopped = both.finish().with_code(138);
    assert_eq!(rig.exception_seen_by("witness")["failure"], stopped.json["failure"]);
    assert_eq!(rig.names("runs/experiment").len(), 1);
    assert!(stopped.run_dir().join("logs/rank-1.log").exists());

    let resumed = pair.go(&["resume", stopped.run_dir().to_str().unwrap()], &[]).completed();
    assert!(!resumed.stderr.contains("sending the checkpoint"), "{}", resumed.stderr);
    Bits::of(&resumed).assert_same(unbroken(2));
}

#[test]
fn a_sweeps_trials_do_not_take_themselves_for_a_launchers_tasks() {
    let space = "[sweep]\ntrials = 1\nspace = { 'optimizers.adam.lr' = { choices = [0.1] } }";
    let rig = Rig::with_tables(1, space);
    let mut sweep = rig.command(&["sweep", "experiment.toml", "--set", "training.epochs=1"]);
    // It lacks the other variables, so a trial that heeded it would be refused.
    sweep.env("TORCHELASTIC_RUN_ID", "none");
    assert_eq!(Running::start(sweep).finish().completed().json["trials"][0]["status"], "completed");
}

#[test]
fn only_node_0_needs_the_starting_weights() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let start = head.run(&["run", "experiment.toml", "--quick"]).completed().checkpoint("last");
    std::fs::copy(start.join("model.safetensors"), head.path("start.safetensors")).unwrap();
    let settings =
        ["model.weights=start.safetensors", "training.max_steps=1", "optimizers.adam.lr=0"];
    let arguments = Vec::from_iter(
        TRAIN.into_iter().chain(settings.into_iter().flat_map(|each| ["--set", each])),
    );
    let trained = Pair::new(&head, &other).go(&arguments, &[]).completed().weights();
    let given = orchestrator_tests::read_tensors(head.path("start.safetensors"));
    assert_eq!(trained["first.weight"], given["first.weight"]);
}
