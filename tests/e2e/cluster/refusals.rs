//! Nodes that don't belong together.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use orchestrator_tests::{Running, plugin, wait_for};
use serde_json::json;

use super::pair::{Both, Pair, TRAIN};
use crate::crashes::rig::*;

#[test]
fn nodes_that_differ_are_refused_by_name_and_leave_nothing_behind() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let pair = Pair::new(&head, &other);
    let refused = |own: &[&str], words: &[&str]| {
        let commands = [pair.command(0, &TRAIN, &[]), pair.command(1, own, &[])];
        Both(commands.map(Running::start)).finish().refused(words);
        assert!(!head.path("run").exists() && !other.path("run").exists(), "{words:?}");
    };
    let with = |setting| [&TRAIN[..], &["--set", setting]].concat();
    refused(
        &with("optimizers.adam.lr=0.5"),
        &["node 1", "`optimizers.adam.lr` is 0.5 there and 0.03"],
    );
    refused(&["run", "absent.toml"], &["on node 1", "absent.toml"]);
    refused(&["check", "experiment.toml"], &["node 1 is to check, and node 0 to train"]);
    other.write("rebuilt.so", [fs::read(plugin("test-faults")).unwrap(), vec![0]].concat());
    refused(&with("model.plugin=rebuilt.so"), &["the plugin `model` differs", "node 1"]);
    other.write("valid.csv", table("valid", 24).replace(",1\n", ",2\n"));
    refused(&TRAIN, &["data.valid", "differ between node 1 and node 0"]);
}

#[test]
fn another_version_is_refused_with_both_named() {
    let rig = Rig::new(1);
    let pair = Pair::new(&rig, &rig);
    let head = Running::start(pair.command(0, &TRAIN, &[]));
    let hello = json!({
        "orchestrator": "99.0.0", "job": "", "command": "train", "node": 1, "nodes": 2,
        "instance": 7, "added_later": true,
    })
    .to_string();
    let mut later = wait_for("node 0 to listen", || TcpStream::connect(&pair.master).ok());
    let frame = [&(hello.len() as u32).to_le_bytes()[..], &[0], hello.as_bytes()].concat();
    later.write_all(&frame).unwrap();
    let versions = ["99.0.0", env!("CARGO_PKG_VERSION")];
    head.finish().refused(&versions);
    let mut answer = Vec::new();
    later.read_to_end(&mut answer).unwrap();
    assert_says(&String::from_utf8_lossy(&answer), &versions);
}

#[test]
fn a_node_that_never_arrives_fails_the_other_in_time() {
    let rig = Rig::new(1);
    let arguments = [&TRAIN[..], &["--join-timeout", "1s"]].concat();
    let [head, other] =
        [0, 1].map(|node| Running::start(Pair::new(&rig, &rig).command(node, &arguments, &[])));
    assert_says(head.finish().with_code(1).message(), &["node 1 didn't join within 1s"]);
    let (code, stdout, stderr) = other.wait();
    assert_eq!((code, stdout.as_str()), (Some(1), ""));
    assert_says(&stderr, &["can't reach node 0 at 127.0.0.1:"]);
    assert!(!rig.path("run").exists());
}
