//! What a person reads after a failure.

use std::fs;

use orchestrator_tests::{Running, binary};
use serde_json::{Value, json};

use super::rig::*;

#[test]
fn a_panic_is_reported_with_its_place_samples_and_backtrace() {
    let rig = Rig::new(2);
    let note_samples = in_step("note", 4, 1).with("hook", "samples");
    let finished = rig.go(&[note_samples, in_step("panic", 4, 1)], &[]);
    let samples = rig.read("samples.txt");
    let samples: Vec<_> = samples.split(' ').collect();
    assert_eq!(rig.failure(&finished, "panic")["sample_ids"], json!(samples));
    let lines = [
        "an injected panic (at tests/plugins/faults/",
        "where:   rank 1, step 4, in train",
        &format!("samples: {}\n", samples.join(", ")),
        "logs/rank-1.log",
        "Faults::strike",
        "saved:   step 3",
    ];
    assert_says(&finished.stderr, &lines);
    assert!(!finished.stderr.contains("lost touch"), "{}", finished.stderr);
    assert_eq!(serde_json::from_str::<Value>(&rig.read("run/result.json")).unwrap(), finished.json);
}

#[test]
fn a_death_by_signal_is_explained_with_the_logs_end_or_the_peak_memory() {
    let rig = Rig::new(1);
    let finished = rig.go(&[in_step("segfault", 2, 0)], &[]);
    assert_says(&finished.stderr, &["SIGSEGV", "| last words before the segfault"]);

    let finished = rig.go(&[in_step("kill", 3, 0).with("amount", 400 << 20)], &[]);
    assert!(!finished.stderr.contains("last words"), "an earlier attempt's log is quoted");
    let (_, peak) = finished.message().split_once("out of memory (its peak use was ").unwrap();
    let peak: u64 = peak.strip_suffix(" MiB)").unwrap().parse().unwrap();
    assert!((400..2000).contains(&peak), "{peak}");
}

#[test]
fn the_command_that_resumes_can_be_pasted_into_a_shell() {
    let rig = Rig::new(1);
    let mut command =
        rig.command(&["run", "experiment.toml", "--quiet", "--run-dir", "it's $a run"]);
    command.env("TEST_FAULTS", json!([in_step("error", 9, 0)]).to_string());
    let stderr = Running::start(command).finish().with_code(1).stderr;
    let line = stderr.lines().find_map(|line| line.strip_prefix("  resume:  ")).unwrap();

    fs::create_dir(rig.path("bin")).unwrap();
    std::os::unix::fs::symlink(binary(), rig.path("bin/orchestrator")).unwrap();
    let mut shell = rig.program("/bin/sh");
    shell.args(["-c", line]).env("PATH", rig.path("bin"));
    Bits::of(&Running::start(shell).finish().completed()).assert_same(unbroken(1));
}
