//! `launch.restarts`

use orchestrator_tests::Signal;
use serde_json::json;

use super::rig::*;

#[test]
#[ignore = "slow; make test-system"]
fn a_stop_at_each_step_of_three_epochs_changes_nothing() {
    let rig = Rig::new(1);
    let steps = 1..=3 * STEPS_PER_EPOCH + 1;
    let once = |step| in_step("error", step, 0).with("once", format!("struck-{step}"));
    let finished =
        rig.go(&Vec::from_iter(steps.clone().map(once)), &["launch.restarts=99"]).completed();
    let heard = rig.heard("witness", "exception");
    let saved = heard.iter().map(|line| line["failure"]["saved_step"].as_u64().unwrap() + 1);
    assert_eq!(Vec::from_iter(saved), Vec::from_iter(steps));
    assert_eq!(rig.heard("witness", "step_end").len() as u64, STEPS);
    assert_eq!(json!([finished.json["restarts"], finished.json["failure"]]), json!([19, null]));
    Bits::of(&finished).assert_same(unbroken(1));
}

#[test]
fn a_failure_that_comes_back_ends_the_restarts() {
    for (action, kind) in [("error", "error"), ("panic", "panic"), ("nan", "non_finite")] {
        let finished =
            Rig::new(1).go(&[in_step(action, 4, 0)], &["launch.restarts=5"]).with_code(1);
        assert_eq!(finished.json["failure"]["kind"], kind);
        assert_eq!(finished.json["restarts"], 1);
        assert_says(&finished.stderr, &["the same failure came back at step 4"]);
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn kills_and_stalls_at_one_step_only_spend_the_budget() {
    let rig = Rig::new(2);
    let strike = |(count, action)| in_step(action, 4, 1).with("once", format!("struck-{count}"));
    let faults =
        Vec::from_iter(["kill", "kill", "hang", "hang"].into_iter().enumerate().map(strike));
    let finished = rig.go(&faults, &["launch.restarts=4", SHORT_STALL]).completed();
    assert_eq!(finished.json["restarts"], 4);
    Bits::of(&finished).assert_same(unbroken(2));

    let finished = Rig::new(1).go(&[in_step("kill", 4, 0)], &["launch.restarts=2"]).with_code(1);
    assert_eq!(finished.json["restarts"], 2);
    assert_says(&finished.stderr, &["all 2 restarts are spent"]);
}

#[test]
fn a_signal_to_stop_is_never_followed_by_a_restart() {
    let rig = Rig::new(1);
    let in_failure = [in_step("error", 5, 0), fault("witness", "exception", "hold")];
    let running = rig.begin_until_held(&in_failure, &["launch.restarts=3"]);
    running.signal(Signal::SIGTERM);
    rig.release();
    assert_eq!(running.finish().with_code(143).json["failure"]["saved_step"], 4);

    let running = rig.begin_until_held(&held_in_step(7, 0), &["launch.restarts=3"]);
    running.signal(Signal::SIGTERM);
    rig.release();
    assert_eq!(running.finish().with_code(143).json["restarts"], 0);
}
