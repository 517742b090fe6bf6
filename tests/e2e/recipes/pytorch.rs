//! Whole recipes against the plain PyTorch loops of `reference.py`.

use orchestrator_tests::{Finished, read_tensors};
use serde_json::Value;

use super::bench::*;

#[track_caller]
pub fn assert_as_pytorch(run: &Finished, recipe: &str, tolerance: f64) {
    let expected = &EXPECTED[recipe];
    let logs =
        [("steps", "train", "step"), ("train", "train", "epoch"), ("valid", "valid", "epoch")];
    for (key, phase, scope) in logs.into_iter().filter(|(key, ..)| !expected[key].is_null()) {
        let records = records(run, phase, scope);
        let found: Value = records.iter().map(|record| record["metrics"].clone()).collect();
        assert_close(&found, &expected[key], tolerance, key);
    }
    assert_close(&as_json(&run.weights()), &expected["weights"], tolerance, "weights");
}

#[test]
fn class_weights_smoothing_clipping_one_cycle_and_accumulation() {
    for processes in [1, 3] {
        assert_as_pytorch(
            &Bench::new(&[CLASSIC]).run(processes, &[]).completed(),
            "classic",
            ROUNDING,
        );
    }
}

#[test]
fn two_stages_that_share_a_trunk() {
    for processes in [1, 2] {
        let bench = Bench::new(&[STAGES]);
        let run = bench.run(processes, &[]).completed();
        assert_as_pytorch(&run, "stages", ROUNDING);
        let has_second = by_step(&run, "mse").into_iter().map(f64::is_finite);
        assert_eq!(
            Vec::from_iter((1..).zip(has_second).filter(|x| x.1).map(|x| x.0)),
            [3, 5, 7, 9]
        );
    }
}

#[test]
fn averaged_weights_steer_a_plateau_and_are_tested() {
    let expected = &EXPECTED["averaged"];
    for (processes, with) in [(1, "last"), (2, "best")] {
        let set = format!("training.test_with={with}");
        let bench = Bench::new(&[AVERAGED]);
        let run = bench.run(processes, &[&set]).completed();
        assert_as_pytorch(&run, "averaged", ROUNDING);
        let saved = read_tensors(run.checkpoint("last").join("ema.safetensors"));
        assert_close(&as_json(&saved), &expected["averaged"], ROUNDING, "averaged");
        assert_close(&run.metric("test", "loss").into(), &expected["test"][with], ROUNDING, with);
        let folder = run.run_dir();
        let again =
            bench.0.run(&["evaluate", folder.to_str().unwrap(), "--checkpoint", with]).completed();
        assert_close(&again.metric("test", "loss").into(), &expected["test"][with], ROUNDING, with);
    }
}

/// AUROC in train and valid, and the triplet loss, are among them.
#[test]
fn every_optimizer_scheduler_loss_and_metric_in_one_run() {
    for processes in 1..=3 {
        let bench = Bench::new(&[CATALOGUE]);
        let run = bench.run(processes, &[]).completed();
        assert_as_pytorch(&run, "catalogue", ROUNDING);
        let train = &run.json["metrics"]["train"];
        assert!(train["size"].is_f64() && train.get("hausdorff").is_none(), "{train:#}");
    }
}

#[test]
fn half_precision_follows_autocast_and_its_scaler() {
    // Two roundings of each type: kernels differ between processors.
    let bf16 = ("bf16", "BFloat16", 2f64.powi(-7));
    for (processes, (precision, kind, tolerance)) in
        [(1, bf16), (2, bf16), (1, ("fp16", "Half", 2f64.powi(-10)))]
    {
        let set = format!("training.precision={precision}");
        let bench = Bench::new(&[PLAIN]);
        let run = bench.run(processes, &[&set]).completed();
        assert_as_pytorch(&run, precision, tolerance);
        for phase in ["train", "valid"] {
            assert_eq!(run.metric(phase, &format!("is_{kind}")), 1.0);
        }
        assert!(run.weights().values().all(|each| each.dtype == safetensors::Dtype::F32));
    }
}
