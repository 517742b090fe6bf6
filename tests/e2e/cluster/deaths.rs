//! Ranks and whole nodes that die, on disks of their own.

use std::fs;

use orchestrator_tests::{Running, Signal, send};
use serde_json::json;

use super::pair::{Pair, TRAIN};
use crate::crashes::rig::*;

#[test]
#[ignore = "slow; make test-system"]
fn restarts_blame_the_right_rank_and_go_on_from_whichever_node_saved() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    // The last comes after the best step, whose checkpoint node 1 never has.
    let faults = [("hang", 3, 1), ("segfault", 9, 1), ("kill", 46, 0)]
        .map(|(action, step, rank)| in_step(action, step, rank).with("once", action));
    let settings = ["--set", "launch.restarts=3", "--set", SHORT_STALL];
    let finished = Pair::new(&head, &other).go(&[&TRAIN[..], &settings].concat(), &faults);
    let finished = finished.completed();
    let heard = |rig: &Rig| {
        let failures =
            rig.heard("witness", "exception").into_iter().map(|line| line["failure"].clone());
        Vec::from_iter(
            failures.map(|it| json!([it["kind"], it["rank"], it["step"], it["saved_step"]])),
        )
    };
    assert_eq!(heard(&head), [json!(["stall", 1, 3, 2]), json!(["signal", 1, 9, 8])]);
    assert_eq!(heard(&other), [json!(["signal", 0, 46, 45])]);
    assert_says(
        &finished.stderr,
        &["rank-1.log on node 1", "last words before the segfault", "step 45 from node 1"],
    );
    Bits::of(&finished).assert_same(unbroken(2));
    [&head, &other].into_iter().for_each(Rig::assert_tidy);
}

#[test]
fn when_node_0_is_lost_the_survivor_saves_and_resume_finds_it_there() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let pair = Pair::new(&head, &other);
    let [first, second] = pair.begin(&TRAIN, &[in_step("hang", 10, 1)]).until_held(&other).0;
    let machine = head.processes();
    machine.iter().for_each(|process| stop(process.pid));
    machine.iter().for_each(|process| send(process.pid, Signal::SIGKILL));
    first.wait();
    let (code, stdout, stderr) = second.wait();
    assert_eq!((code, stdout.as_str()), (Some(1), ""), "{stderr}");
    assert_says(&stderr, &["node 0 (127.0.0.1) is gone", "saved step 9"]);
    assert_eq!((head.saved_steps(), other.saved_steps()), (vec![6], vec![9]));
    assert_eq!(other.exception_seen_by("witness")["failure"]["saved_step"], 9);

    let id = other.read("run/run-id");
    other.write("run/run-id", "another\n");
    pair.go(&["resume", "run"], &[]).refused(&["node 1", "holds another run"]);
    other.write("run/run-id", id);
    let finished = pair.go(&["resume", "run"], &[]).completed();
    assert_says(&finished.stderr, &["step 9 from node 1"]);
    Bits::of(&finished).assert_same(unbroken(2));

    // A new machine in node 0's place.
    fs::remove_dir_all(head.path("run")).unwrap();
    pair.go(&TRAIN[..4], &[]).refused(&["node 1", "already holds a run"]);
    let finished = pair.go(&TRAIN, &[]).completed();
    assert_says(&finished.stderr, &["step 9 from node 1"]);
    assert_eq!(finished.weights(), unbroken(2).weights);
}

#[test]
fn a_node_that_falls_silent_is_given_up_and_another_may_take_its_place() {
    let (head, other, spare) = (Rig::new(1), Rig::new(1), Rig::new(1));
    let pair = Pair::new(&head, &other);
    let arguments = [&TRAIN[..], &["--set", "launch.restarts=1", "--node-timeout", "3s"]].concat();
    let mut both = pair.begin(&arguments, &[in_step("hang", 4, 1)]).until_held(&other);
    other.processes().iter().for_each(|process| stop(process.pid));
    wait_to_say(&both.0[0], "restarting (1 of 1)");
    assert_says(
        &both.0[0].stderr(),
        &["node 1 (127.0.0.1) has been silent for 3s", "saved:   step 3"],
    );

    let pair = Pair { rigs: [&head, &spare], ..pair };
    both.0[1] = Running::start(pair.command(1, &arguments, &[]));
    Bits::of(&both.finish().completed()).assert_same(unbroken(2));
}

#[test]
fn node_0_fetches_what_another_node_saved() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let [first, second] = Pair::new(&head, &other).begin(&TRAIN, &[in_step("kill", 9, 0)]).0;
    let (failed, (_, _, stderr)) = (first.finish().with_code(1), second.wait());
    assert_eq!(failed.json["failure"]["saved_step"], 8, "{}", failed.stderr);
    assert_eq!(head.saved_steps(), [6, 8]);
    assert_says(&stderr, &["rank 0 was killed by SIGKILL"]);
}
