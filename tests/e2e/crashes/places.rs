//! Deaths outside a training step: in validation, the test, a save and the start.

use orchestrator_tests::{Running, Signal, read_tensors, send};
use serde_json::json;

use super::rig::*;
use crate::spine::support::compile;

fn dies_in_evaluation(processes: u32) {
    let (rig, rank) = (Rig::new(processes), processes - 1);
    let deaths = [
        ("panic", "panic", "valid", 6),
        ("segfault", "signal", "valid", 12),
        ("error", "error", "test", STEPS),
        ("kill", "signal", "test", STEPS),
    ];
    for (action, kind, phase, step) in deaths {
        let finished = rig.go(&[in_phase(action, phase, step, rank)], &[]);
        let failure = rig.failure(&finished, kind);
        assert_eq!(json!([failure["phase"], failure["step"]]), json!([phase, step]));
        assert!(failure["sample_ids"][0].as_str().unwrap().starts_with(phase));
        let is_rescued = processes == 1 && action == "segfault";
        let least = if is_rescued { step - STEPS_PER_EPOCH } else { step };
        assert!((least..=step).contains(&failure["saved_step"].as_u64().unwrap()), "{failure:#}");
        let is_partial =
            |record: &serde_json::Value| record["phase"] == phase && record["step"] == step;
        assert!(!finished.records().iter().any(is_partial));
        if phase == "test" {
            // The model held the best weights when it died.
            let best = read_tensors(finished.checkpoint("best").join("model.safetensors"));
            assert_eq!(finished.weights(), unbroken(processes).weights);
            assert_ne!(finished.weights(), best);
        }
    }
    rig.finish_as_if_unbroken();
}

#[test]
fn the_only_rank_in_validation_and_test() {
    dies_in_evaluation(1);
}

#[test]
#[ignore = "slow; make test-system"]
fn one_of_two_ranks_in_validation_and_test() {
    dies_in_evaluation(2);
}

#[test]
fn a_kill_in_a_save_loses_no_step() {
    for processes in [1, 2] {
        let rig = Rig::new(processes);
        let running = rig.begin_until_saving(&[]);
        let (before, step) = (rig.saved_steps(), rig.last_step_heard());
        send(rig.worker(0).pid, Signal::SIGKILL);
        assert_eq!(rig.failure(&running.finish(), "signal")["saved_step"].as_u64(), step);
        assert!(rig.saved_steps().starts_with(&before));
        rig.finish_as_if_unbroken();
    }
}

#[test]
fn a_rescue_worker_that_is_killed_is_replaced() {
    let rig = Rig::new(1);
    compile(&rig, "dies_at_start.c", "dies_at_start.so", &[]);
    // The validation before this step is past the best one, so only a snapshot holds it.
    let validated = STEPS - STEPS_PER_EPOCH;
    let faults = [in_step("hang", validated + 1, 0)];
    let mut command = rig.command_with(&faults, &["checkpoint.every=never"]);
    command.env("LD_PRELOAD", rig.path("dies_at_start.so"));
    let running = rig.until_held(Running::start(command));
    assert!(rig.saved_steps().pop() < Some(validated));
    let order = rig.write("kill-next", "");
    send(rig.worker(0).pid, Signal::SIGKILL);

    let finished = running.finish();
    assert!(!order.exists(), "no rescue worker was killed");
    assert_says(finished.message(), &["rank 0 was killed by SIGKILL"]);
    assert_eq!(rig.failure(&finished, "signal")["saved_step"], validated);
    assert!(!finished.stderr.contains("the last save failed"), "{}", finished.stderr);
    rig.finish_as_if_unbroken();
}

#[test]
fn a_crash_while_loading_leaves_the_run_as_it_was() {
    let rig = Rig::new(2);
    rig.go(&[in_step("error", 1, 1)], &[]).with_code(1);
    assert_eq!(rig.saved_steps(), [0]);
    let finished = rig.go(&[fault("model", "new", "segfault").with("rank", 1)], &[]).with_code(1);
    let failure = ["kind", "rank", "step", "saved_step"].map(|key| &finished.json["failure"][key]);
    assert_eq!(json!(failure), json!(["signal", 1, null, 0]));
    rig.finish_as_if_unbroken();
}
