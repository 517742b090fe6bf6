//! Whom a stall is blamed on, and what isn't one.

use std::thread::sleep;
use std::time::Duration;

use orchestrator_tests::{Signal, send};
use serde_json::json;

use super::rig::*;

#[test]
fn the_rank_that_hangs_is_blamed_and_not_those_that_wait() {
    let rig = Rig::new(3);
    let failure = rig.failure(&rig.go(&[in_step("hang", 3, 1)], &[SHORT_STALL]), "stall");
    assert_eq!(json!([failure["rank"], failure["saved_step"]]), json!([1, 2]));
}

#[test]
fn a_rank_that_freezes_in_a_collective_is_blamed_for_its_silence() {
    let rig = Rig::new(2);
    // Rank 1 has long been in the collective when rank 0 is held.
    let faults = [in_step("toil", 3, 0).with("amount", 500), in_step("hold", 3, 0)];
    let running = rig.begin_until_held(&faults, &[SHORT_STALL, "launch.grace=6s"]);
    stop(rig.worker(1).pid);
    rig.release();
    let failure = rig.failure(&running.finish(), "stall");
    assert_eq!(failure["rank"], 1);
    assert!(failure["saved_step"].as_u64() >= Some(2));
    rig.finish_as_if_unbroken();
}

#[test]
fn a_save_that_hangs_is_taken_over() {
    let rig = Rig::new(2);
    let running = rig.begin_until_saving(&[SHORT_STALL, "launch.grace=3s"]);
    let failure = rig.failure(&running.finish(), "stall");
    assert_eq!(json!([failure["rank"], failure["saved_step"]]), json!([0, rig.last_step_heard()]));
    rig.finish_as_if_unbroken();
}

#[test]
fn neither_a_long_validation_nor_a_plugin_that_calls_progress_is_a_stall() {
    let faults = [
        in_step("toil", 2, 0).with("amount", 4000),
        in_phase("sleep", "valid", 6, 0).with("amount", 170),
    ];
    Rig::new(1).go(&faults, &[SHORT_STALL, "training.eval_batch_size=1"]).completed();
}

#[test]
fn the_time_spent_loading_never_counts_towards_a_stall() {
    let rig = Rig::new(2);
    let running = rig.begin(&[], &[SHORT_STALL]);
    let [first, second] = [0, 1].map(|rank| rig.worker(rank).pid);
    // The first takes longer to load than a stall does, and then waits a little for the second.
    stop(first);
    sleep(Duration::from_secs(4));
    stop(second);
    send(first, Signal::SIGCONT);
    sleep(Duration::from_secs(1));
    send(second, Signal::SIGCONT);
    running.finish().completed();
}
