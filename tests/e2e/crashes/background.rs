//! Checkpoints are written behind the loop. These tests hold the writer up by taking its lock.

use std::fs::File;

use orchestrator_tests::wait_for;

use super::rig::*;
use crate::cluster::pair::{Pair, TRAIN};

/// For a run that is held before its first save.
fn block_saves_and_release(rig: &Rig) -> File {
    let lock = File::create(rig.path("run/.saving.lock")).unwrap();
    lock.lock().unwrap();
    rig.release();
    lock
}

fn wait_for_step(rig: &Rig, step: u64) {
    wait_for("a step", || (rig.last_step_heard() >= Some(step)).then_some(()));
}

#[test]
fn the_loop_goes_on_until_the_next_save_and_each_holds_its_own_step() {
    let (rig, keep) = (Rig::new(1), "checkpoint.keep=all");
    let running = rig.begin_until_held(&[in_step("hold", 2, 0)], &[UNHEARD_SAVES, keep]);
    let lock = block_saves_and_release(&rig);
    wait_for_step(&rig, 2 * STEPS_PER_EPOCH);
    assert_eq!(rig.saved_steps(), [0; 0]);
    drop(lock);
    Bits::of(&running.finish().completed()).assert_same(unbroken(1));

    let awaited = Rig::new(1);
    awaited.go(&[], &[keep]).completed();
    assert_eq!(rig.saved_steps(), awaited.saved_steps());
    for step in rig.saved_steps() {
        let file = format!("run/checkpoints/step-{step:08}/model.safetensors");
        let [ours, theirs] = [&rig, &awaited].map(|it| std::fs::read(it.path(&file)).unwrap());
        assert_eq!(ours, theirs, "step {step}");
    }
}

#[test]
fn a_survivor_finishes_the_save_that_rank_0_died_in() {
    let rig = Rig::new(2);
    let faults = [in_step("hold", 2, 0), in_step("kill", 10, 0)];
    let running = rig.begin_until_held(&faults, &[UNHEARD_SAVES]);
    let writer = rig.worker(0).pid;
    let lock = block_saves_and_release(&rig);
    wait_for("its death", || rig.processes().iter().all(|it| it.pid != writer).then_some(()));
    drop(lock);
    rig.failure(&running.finish(), "signal");
    assert_eq!(rig.saved_steps(), [6, 9]);
    rig.finish_as_if_unbroken();
}

#[test]
#[ignore = "slow; make test-system"]
fn other_nodes_do_not_go_past_a_best_that_node_0_has_yet_to_write() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let arguments = [&TRAIN[..], &["--set", UNHEARD_SAVES, "--set", SHORT_STALL]].concat();
    let arguments = [&arguments[..], &["--set", "launch.grace=3s"]].concat();
    let both = Pair::new(&head, &other).begin(&arguments, &[in_step("hold", 2, 0)]);
    let both = both.until_held(&head);
    let lock = block_saves_and_release(&head);
    // The stall shows where the loop has waited.
    wait_for("the survivor's save", || other.saved_steps().pop());
    drop(lock);
    both.finish().with_code(1);
    assert_eq!((other.last_step_heard(), head.saved_steps()), (Some(6), vec![6]));
}

#[test]
fn a_write_that_fails_behind_the_loop_fails_the_run() {
    let rig = Rig::new(1);
    let settings = [UNHEARD_SAVES, "model.width=4000"];
    let finished = rig.go(&[in_step("limit_files", 8, 0).with("amount", 100_000)], &settings);
    assert_eq!(finished.json["status"], "failed");
    assert_says(finished.message(), &["can't save", "File too large"]);
    // The first save may still have been under way when the limit came.
    assert!(rig.saved_steps().iter().all(|step| *step == 6), "{:?}", rig.saved_steps());
    rig.assert_tidy();
}
