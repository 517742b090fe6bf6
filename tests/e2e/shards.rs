//! With `training.shards`, no bit depends on the number of processes. The rig's model has dropout,
//! batch norm and a state of its own. `tests/python` holds the arithmetic against PyTorch's.

use std::fs;

use orchestrator_tests::{Lab, block, plugin, read_tensors};

use crate::cluster::pair::{Pair, TRAIN};
use crate::crashes::rig::*;

#[test]
fn any_number_of_processes_and_either_backend_give_the_same_bits() {
    for (processes, backend) in [(2, "auto"), (3, "auto"), (4, "auto"), (3, "gloo"), (4, "gloo")] {
        let (rig, backend) = (Rig::new(processes), format!("launch.backend={backend}"));
        let finished = rig.go(&[], &[SHARDS, &backend]).completed();
        Bits::of(&finished).assert_same(unbroken_in_shards());
        let cost = "idle 33% of each step; 2 would be as fast";
        assert_eq!(finished.stderr.contains(cost), processes == 3, "{}", finished.stderr);
    }
}

#[test]
fn a_run_without_the_key_is_one_shard_a_rank() {
    let rig = Rig::new(1);
    let finished = rig.go(&[], &["training.shards=2"]).completed();
    assert_eq!(Bits::of(&finished).weights, unbroken(2).weights);
    assert_ne!(unbroken(2).weights, unbroken_in_shards().weights);
}

#[test]
fn two_nodes_with_unlike_numbers_of_processes_give_the_same_bits() {
    let (head, other) = (Rig::new(1), Rig::new(2));
    let finished = Pair::new(&head, &other).go(&[&TRAIN[..], &["--set", SHARDS]].concat(), &[]);
    assert_eq!(finished.json["world_size"], 3);
    Bits::of(&finished.completed()).assert_same(unbroken_in_shards());
}

/// The last batch has 3 samples, so shards have one row or none.
fn assert_same_bits_with(tables: &str, settings: &[&str]) {
    let [one, several] = [1, 3].map(|processes| {
        let rig = Rig::with_tables(processes, tables);
        rig.write("train.csv", table("train", 51));
        let common = ["training.shards=5", "training.batch_size=16", "training.epochs=3"];
        let bits = Bits::of(&rig.go(&[], &[&common, settings].concat()).completed());
        let processes = processes.to_string();
        let predict = ["predict", "run", "--split=test", "--output=rows.jsonl", "--processes"];
        rig.run(&[&predict[..], &[&processes]].concat()).completed();
        (bits, rig.read("rows.jsonl"))
    });
    several.0.assert_same(&one.0);
    assert_eq!(several.1, one.1);
}

#[test]
#[ignore = "slow; make test-system"]
fn so_do_accumulation_clipping_averaging_and_half_precision() {
    let settings = ["training.accumulate=2", "training.clip.norm=0.1", "training.ema=0.9"];
    for precision in ["training.precision=bf16", "training.precision=fp16"] {
        assert_same_bits_with("[metrics.auroc]", &[&settings[..], &[precision]].concat());
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn so_do_weighted_losses_and_those_that_see_the_whole_batch() {
    let settings = ["losses.cross_entropy.weight=[1, 2, 5]", "launch.backend=gloo"];
    assert_same_bits_with("[losses.triplet_margin]", &settings);
}

#[test]
fn so_do_stages() {
    let [one, several] = ["1", "3"].map(|processes| {
        let (lab, file) = (Lab::new(), Lab::example("gan/experiment.toml"));
        let tables =
            ["model", "data"].map(|table| format!("--set={table}.plugin={}", plugin("gan")));
        let mut arguments = vec!["run", &file, "--processes", processes, "--set", SHARDS];
        arguments.extend(["--set=training.max_steps=12", &tables[0], &tables[1]]);
        let finished = lab.run(&arguments).completed();
        let optimizers = read_tensors(finished.checkpoint("last").join("optimizer.safetensors"));
        (finished.weights(), optimizers, finished.records())
    });
    assert_eq!(one, several);
}

#[test]
fn threads_follow_from_the_shards_and_more_processes_are_refused() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let rig = Rig::new(1);
    let (key, file) = (block("docs/training.md", "shards = 8"), rig.read("experiment.toml"));
    rig.write("experiment.toml", file.replace("[training]\n", &key).replace("threads = 1\n", ""));
    rig.go(&[], &["launch.processes=9"]).refused(&["training.shards", "9 processes", "are 8"]);
    let finished = rig.go(&[], &["training.epochs=1"]).completed();
    let state = fs::read(finished.checkpoint("last").join("state.json")).unwrap();
    let state: serde_json::Value = serde_json::from_slice(&state).unwrap();
    assert_eq!(state["origin"]["threads"], (cores / 8).max(1));
}
