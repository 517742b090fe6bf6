//! The examples learn what they say.

use orchestrator_tests::{Finished, Lab, plugin};

use super::bench::{assert_close, by_step, records};

/// Points `tables` at the library that is already built, in place of its crate.
fn run(lab: &Lab, example: &str, tables: &[&str]) -> Finished {
    let file = Lab::example(&format!("{example}/experiment.toml"));
    let sets =
        Vec::from_iter(tables.iter().map(|table| format!("{table}.plugin={}", plugin(example))));
    let mut arguments = vec!["run", &file, "--set", "launch.threads=1"];
    arguments.extend(sets.iter().flat_map(|set| ["--set", set]));
    lab.run(&arguments).completed()
}

#[test]
#[ignore = "slow; make test-system"]
fn the_gan_draws_the_whole_ring() {
    let lab = Lab::new();
    let run = run(&lab, "gan", &["model", "data"]);
    // Fakes on half the ring would score 0.37, and fakes at its centre 2.
    assert!(run.metric("valid", "chamfer") < 0.12, "{}", run.stderr);
    assert!(run.metric("train", "critic") > 0.0 && run.metric("train", "generator") > 0.0);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_unet_segments_whole_volumes_after_training_on_patches() {
    let lab = Lab::new();
    let run = run(&lab, "unet-3d", &["model", "data"]);
    assert!(run.metric("valid", "dice") > 0.85, "{}", run.stderr);
    assert!(run.metric("valid", "hausdorff") < 3.0, "{}", run.stderr);
}

#[test]
fn the_handler_sets_its_own_schedule() {
    let lab = Lab::new();
    let run = run(&lab, "custom-schedule", &["data.train", "handlers.cooldown"]);
    assert!(run.metric("valid", "accuracy") > 0.95, "{}", run.stderr);
    // Steps 20, 40, … 400, of which the last hundred cool down.
    assert_eq!(records(&run, "train", "step")[19]["step"], 400);
    let cooling = [0.19, 0.39, 0.59, 0.79, 0.99].map(|done: f64| 0.01 * (1.0 - done.sqrt()));
    let expected = [&[0.01; 15][..], &cooling].concat();
    assert_close(&by_step(&run, "lr").into(), &expected.into(), 1e-12, "the rates");
}
