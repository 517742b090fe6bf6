//! When checkpoints are taken and pruned, and what happens when they are damaged or can't be
//! written.

use std::fs;

use orchestrator_tests::{Signal, send};
use serde_json::Value;

use super::rig::*;

fn file_of(rig: &Rig, step: u64, name: &str) -> std::path::PathBuf {
    rig.path(format!("run/checkpoints/step-{step:08}/{name}"))
}

/// The steps that set a new best, by the log.
fn best_steps(records: &[Value]) -> Vec<u64> {
    let mut least = f64::INFINITY;
    let improves = |record: &&Value| {
        let loss = record["metrics"]["loss"].as_f64().unwrap();
        let is_best = loss < least;
        least = least.min(loss);
        is_best
    };
    let valid = records.iter().filter(|record| record["phase"] == "valid");
    valid.filter(improves).map(|record| record["step"].as_u64().unwrap()).collect()
}

#[test]
fn checkpoints_come_by_epoch_or_step_beside_the_best_and_the_last() {
    let periods =
        [("auto", 6), ("3 epochs", 18), ("10 steps", 10), ("never", STEPS), ("1h", STEPS)];
    for (every, period) in periods {
        let rig = Rig::new(1);
        let finished = rig.go(&[], &[&format!("checkpoint.every={every}"), "checkpoint.keep=all"]);
        let best = best_steps(&finished.records());
        let is_due =
            |step: &u64| step.is_multiple_of(period) || best.contains(step) || *step == STEPS;
        let expected = Vec::from_iter((1..=STEPS).filter(is_due));
        assert_eq!(rig.saved_steps(), expected, "{every}");
        let announced = rig.heard("witness", "checkpoint_saved");
        assert_eq!(Vec::from_iter(announced.iter().map(|line| line["step"].clone())), expected);
        assert!(announced.iter().all(|line| line["has_checkpoint"] == true));
        Bits::of(&finished).assert_same(unbroken(1));
    }
}

#[test]
fn checkpoints_come_by_the_clock() {
    let rig = Rig::new(2);
    let slow = [3, 8].map(|step| in_step("sleep", step, 0).with("amount", 600));
    rig.go(&slow, &["checkpoint.every=0.5s", "checkpoint.keep=all"]).completed();
    assert!([3, 8].iter().all(|step| rig.saved_steps().contains(step)), "{:?}", rig.saved_steps());
}

#[test]
fn keep_spares_the_newest_the_best_and_what_is_not_a_checkpoint() {
    let rig = Rig::new(1);
    rig.write("run/checkpoints/step-5/notes.txt", "mine");
    let finished = rig.go(&[], &["checkpoint.every=5 steps", "checkpoint.keep=3"]).completed();
    let best = best_steps(&finished.records()).pop().unwrap();
    assert_eq!(rig.read("run/checkpoints/step-5/notes.txt"), "mine");
    assert_eq!(rig.saved_steps(), [best, 40, 45, 48, 5]);
}

#[test]
fn debris_and_damaged_checkpoints_are_passed_over() {
    let rig = Rig::new(1);
    let running = rig.begin_until_saving(&[]);
    let worker = rig.worker(0).pid;
    stop(running.pid());
    send(worker, Signal::SIGKILL);
    running.signal(Signal::SIGKILL);
    running.wait();
    assert!(rig.is_saving());
    let newest = rig.saved_steps().pop().unwrap();
    let file = fs::File::options().write(true).open(file_of(&rig, newest, "model.safetensors"));
    file.unwrap().set_len(100).unwrap();

    let settings = ["checkpoint.every=1 step", "checkpoint.keep=all"];
    let last = newest + 3;
    let finished = rig.go(&[in_step("error", last + 1, 0)], &settings);
    assert_eq!(rig.failure(&finished, "error")["saved_step"], last);
    let resumed = format!("resuming from {}", rig.path("run/checkpoints").display());
    let from = |step: u64| format!("{resumed}/step-{step:08}");
    assert_says(
        &finished.stderr,
        &["model.safetensors is damaged: it has 100 bytes", &from(newest - 1)],
    );
    assert!(rig.names("run/checkpoints").contains(&format!("damaged-1-step-{newest:08}")));

    let path = file_of(&rig, last, "optimizer.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
    let path = file_of(&rig, last - 1, "state.json");
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("\"threads\": 1", "\"threads\": 2"),
    )
    .unwrap();
    fs::remove_file(file_of(&rig, last - 2, "model.safetensors")).unwrap();
    let warnings = [
        "optimizer.safetensors is damaged: its checksum doesn't match",
        "state.json is damaged: its checksum doesn't match",
        "model.safetensors is damaged: it is missing",
        &from(last - 3),
    ];
    assert_says(&rig.finish_as_if_unbroken().stderr, &warnings);
}

#[test]
fn a_newer_format_or_no_sound_checkpoint_is_refused_and_nothing_is_touched() {
    let rig = Rig::new(1);
    rig.go(&[in_step("error", 4, 0)], &[]).with_code(1);
    let (path, log) = (file_of(&rig, 3, "state.json"), rig.read("run/metrics.jsonl"));
    let state = rig.read(&path);
    assert_eq!(serde_json::from_str::<Value>(&state).unwrap()["format"], 1);
    fs::write(&path, state.replacen("\"format\": 1", "\"format\": 3", 1)).unwrap();
    rig.run(&["resume", "run"]).refused(&["format 3", "upgrade"]);
    fs::write(&path, "").unwrap();
    rig.run(&["resume", "run"]).refused(&["no checkpoint is sound", "state.json"]);
    assert_eq!((rig.saved_steps(), rig.read("run/metrics.jsonl")), (vec![3], log));
    fs::write(&path, state).unwrap();
    rig.finish_as_if_unbroken();
}

#[test]
fn a_save_that_cannot_be_written_names_the_cause_and_spares_the_one_before() {
    let rig = Rig::new(1);
    // The limit would hit the logs too, so they are kept well below it.
    let settings = ["checkpoint.keep=1", "model.width=4000"];
    let finished = rig.go(&[in_step("limit_files", 8, 0).with("amount", 100_000)], &settings);
    assert_eq!(rig.failure(&finished, "error")["saved_step"], 6);
    assert_says(finished.message(), &["checkpoints/step-00000012", "File too large"]);
    assert_says(&finished.stderr, &["the last save failed", "saved:   step 6"]);
    assert_eq!(rig.saved_steps(), [6]);
    let whole = Rig::new(1);
    let expected = Bits::of(&whole.go(&[], &settings).completed());
    Bits::of(&rig.go(&[], &settings).completed()).assert_same(&expected);
}

#[test]
fn a_run_folder_has_one_writer_and_a_killed_supervisors_workers_are_waited_for() {
    let rig = Rig::new(1);
    let first = rig.begin_until_held(&held_in_step(4, 0), &["launch.grace=1h"]);
    rig.run(&["resume", "run"]).refused(&["in use by another command"]);
    first.signal(Signal::SIGKILL);
    first.wait();
    let second = rig.start(&["resume", "run"]);
    wait_to_say(&second, "waiting for the workers");
    rig.release();
    let finished = second.finish().completed();
    let saved = rig.heard("witness", "exception")[0]["failure"]["saved_step"].as_u64().unwrap();
    assert_says(&finished.stderr, &["resuming from", &format!("step-{saved:08}")]);
    Bits::of(&finished).assert_same(unbroken(1));
}

#[test]
fn a_moved_run_finds_its_earlier_best() {
    let rig = Rig::new(1);
    let best = rig.go(&[in_step("error", STEPS, 0)], &[]).checkpoint("best");
    fs::rename(rig.path("run"), rig.path("moved")).unwrap();
    let finished = rig.run(&["resume", "moved"]).completed();
    assert_eq!(
        finished.checkpoint("best"),
        rig.path("moved/checkpoints").join(best.file_name().unwrap())
    );
    Bits::of(&finished).assert_same(unbroken(1));
}
