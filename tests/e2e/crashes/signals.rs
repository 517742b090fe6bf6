//! Signals that ask a run to stop, and the death of the supervisor.

use std::time::Duration;

use orchestrator_tests::{Running, Signal, binary, send, wait_for};
use serde_json::json;

use super::rig::*;

#[test]
fn a_signal_stops_all_ranks_at_one_step_whoever_gets_it() {
    use Signal::*;
    let (rig, mut saved) = (Rig::with_tables(2, WITH_OBSERVER), 0);
    let cases = [
        (SIGINT, "group"),
        (SIGINT, "rank"),
        (SIGINT, "every process"),
        (SIGTERM, "supervisor"),
        (SIGUSR1, "every process"),
        (SIGHUP, "group"),
    ];
    for (signal, target) in cases {
        let running = rig.begin_until_held(&held_in_step(saved + 2, 0), &["checkpoint.keep=all"]);
        let before = rig.saved_steps().len();
        match target {
            "supervisor" => running.signal(signal),
            "group" => running.signal_group(signal),
            "rank" => send(rig.worker(1).pid, signal),
            _ => rig.processes().iter().for_each(|process| send(process.pid, signal)),
        }
        wait_to_say(&running, "saving and stopping");
        rig.release();
        let failure = rig.failure(&running.finish().with_code(128 + signal as i32), "interrupt");
        assert!(failure["saved_step"].as_u64() >= Some(saved + 2));
        saved = failure["saved_step"].as_u64().unwrap();
        let at_end = rig.heard("witness", "run_end");
        assert_eq!(Vec::from_iter(at_end.iter().map(|line| &line["steps_seen"])), [saved; 2]);
        assert_eq!(rig.saved_steps().len(), before + 1, "{signal} to {target}");
        assert_eq!(rig.exception_seen_by("watcher")["failure"], failure);
    }
    rig.finish_as_if_unbroken();
}

#[test]
fn under_nohup_a_hang_up_stops_nothing() {
    let rig = Rig::new(1);
    let mut command = rig.program("nohup");
    command.arg(binary()).args(["run", "experiment.toml"]);
    command.env("TEST_FAULTS", json!([in_step("hold", 2, 0)]).to_string());
    let running = Running::start(command);
    wait_for("the hold", || rig.path("held").exists().then_some(()));
    rig.processes().iter().for_each(|process| send(process.pid, Signal::SIGHUP));
    rig.release();
    assert_eq!(running.finish().completed().json["steps"], STEPS);
}

#[test]
fn a_second_sigint_stops_at_once_and_leaves_the_last_checkpoint_whole() {
    let rig = Rig::new(1);
    // Only the second SIGINT can end a stop with this much grace.
    let mut running = rig.begin_until_saving(&["launch.grace=1h"]);
    let before = rig.saved_steps();
    running.signal(Signal::SIGINT);
    wait_to_say(&running, "Ctrl-C again");
    wait_for("the stop", || {
        running.signal(Signal::SIGINT);
        running.has_exited().then_some(())
    });
    let finished = running.finish().with_code(130);
    assert_eq!(rig.saved_steps(), before);
    assert_eq!(finished.json["failure"]["saved_step"].as_u64(), before.last().copied());
    rig.assert_tidy();
    assert!(!rig.finish_as_if_unbroken().stderr.contains("damaged"));
}

#[test]
fn repeated_signals_let_the_save_finish() {
    let rig = Rig::new(2);
    let mut running = rig.begin_until_saving(&[]);
    let (everyone, caught) = (rig.processes(), rig.last_step_heard());
    running.signal(Signal::SIGTERM);
    wait_to_say(&running, "saving and stopping");
    while !running.has_exited() {
        for signal in [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGCONT] {
            everyone.iter().for_each(|process| send(process.pid, signal));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let failure = rig.failure(&running.finish().with_code(143), "interrupt");
    assert!(failure["saved_step"].as_u64() >= caught);
    assert_eq!(failure["saved_step"].as_u64(), rig.last_step_heard());
    rig.finish_as_if_unbroken();
}

#[test]
fn work_that_would_outlast_the_grace_is_abandoned_and_redone() {
    let rig = Rig::new(2);
    // Neither ever ends, and the second keeps calling `progress()`.
    let stuck = [
        vec![in_phase("hang", "valid", 6, 1)],
        vec![in_step("hold", 9, 0), in_step("toil", 9, 0).with("amount", 3_600_000)],
    ];
    for (faults, saved) in stuck.iter().zip([6, 8]) {
        let running = rig.begin_until_held(faults, &["launch.grace=6s"]);
        rig.release();
        running.signal(Signal::SIGTERM);
        let finished = running.finish();
        assert_eq!(rig.failure(&finished, "interrupt")["saved_step"], saved);
        let scores = finished.records().iter().filter(|record| record["phase"] == "valid").count();
        assert_eq!(scores, usize::from(saved > 6));
    }
    rig.finish_as_if_unbroken();
}

#[test]
fn a_validation_of_short_batches_is_left_after_the_current_one() {
    let rig = Rig::new(1);
    let slow = in_phase("sleep", "valid", 6, 0).with("amount", 500);
    let settings = ["launch.grace=1h", "training.eval_batch_size=1"];
    let running = rig.begin_until_held(&[in_phase("hold", "valid", 6, 0), slow], &settings);
    running.signal(Signal::SIGTERM);
    rig.release();
    let finished = running.finish();
    assert_eq!(rig.failure(&finished, "interrupt")["saved_step"], 6);
    assert!(finished.records().iter().all(|record| record["phase"] == "train"));
}

#[test]
fn a_killed_supervisor_leaves_no_process_even_if_a_plugin_hangs() {
    let rig = Rig::with_tables(2, WITH_OBSERVER);
    let faults = [in_step("spawn", 2, 0), in_step("spawn", 2, 1), in_step("hang", 4, 1)];
    let running = rig.begin_until_held(&faults, &["launch.grace=6s"]);
    let ranked = || rig.processes().iter().filter(|process| process.rank.is_some()).count();
    wait_for("both ranks and their children", || (ranked() == 4).then_some(()));
    running.signal(Signal::SIGKILL);
    running.wait();
    rig.wait_for_all_to_exit();
    assert_eq!(rig.exception_seen_by("witness")["failure"]["saved_step"], 3);
    rig.finish_as_if_unbroken();
}

#[test]
fn a_plugins_children_end_with_their_rank() {
    let rig = Rig::new(2);
    let spawns = [0, 1].map(|rank| in_step("spawn", 2, rank));
    let death = ["hold", "segfault"].map(|action| in_step(action, 3, 1));
    let running = rig.begin_until_held(&[spawns, death].concat(), &[]);
    let children = || rig.processes().iter().filter(|process| process.name == "sleep").count();
    wait_for("both children", || (children() == 2).then_some(()));
    rig.release();
    running.finish().with_code(1);
    rig.wait_for_all_to_exit();
}

#[test]
fn a_rank_saves_when_the_supervisor_and_another_are_killed_together() {
    let rig = Rig::new(2);
    let running = rig.begin_until_held(&held_in_step(5, 0), &[]);
    stop(running.pid());
    send(rig.worker(0).pid, Signal::SIGKILL);
    running.signal(Signal::SIGKILL);
    running.wait();
    rig.wait_for_all_to_exit();
    assert_eq!(rig.exception_seen_by("witness")["failure"]["saved_step"], 4);
    rig.finish_as_if_unbroken();
}
