//! Gloo, with the buckets that NCCL has too. Other tests on one machine go through shared memory.

use crate::crashes::rig::*;
use crate::recipes::bench::{Bench, CLASSIC, assert_matches};
use crate::recipes::property::WEIGHTINGS;

const GLOO: &str = "launch.backend=gloo";
const SMALL_BUCKETS: &str = "launch.bucket_mb=0.0001";

#[test]
fn buckets_match_one_process_with_one_weighting_or_several() {
    // The last batch leaves two ranks without samples.
    let training =
        "data.train.rows = [0, 13]\ntraining = { max_steps = 5, batch_size = 3, accumulate = 2 }";
    for bench in [Bench::new(&[CLASSIC]), Bench::new(&[WEIGHTINGS, training])] {
        let bucketed = bench.run(3, &[GLOO, SMALL_BUCKETS]).completed();
        assert_matches(&bucketed, &bench.run(1, &[]).completed());
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn a_survivor_over_gloo_saves_and_the_run_resumes_to_the_same_bits() {
    for settings in [&[GLOO][..], &[GLOO, SMALL_BUCKETS]] {
        let settings = [settings, &["training.epochs=2"]].concat();
        let [rig, unbroken] = [3, 3].map(Rig::new);
        let failure = rig.failure(&rig.go(&[in_step("segfault", 9, 0)], &settings), "signal");
        assert_eq!([&failure["rank"], &failure["saved_step"]], [0, 8]);
        let [resumed, whole] = [&rig, &unbroken].map(|rig| rig.go(&[], &settings).completed());
        Bits::of(&resumed).assert_same(&Bits::of(&whole));
    }
}

#[test]
fn ranks_that_cannot_join_fail_with_the_cause() {
    let rig = crate::crashes::rig::Rig::new(2);
    let mut command = rig.command_with(&[], &["launch.backend=gloo"]);
    command.env("GLOO_DEVICE_TRANSPORT", "pigeon");
    let failed = orchestrator_tests::Running::start(command).finish().with_code(1);
    let message = failed.message();
    assert!(
        message.contains("can't join the other ranks") && message.contains("gloo"),
        "{message}"
    );
}
