//! Resuming with stages, schedules, accumulation and a loss scale.

use orchestrator_tests::{Finished, read_tensors};
use serde_json::json;

use super::bench::*;
use super::pytorch::assert_as_pytorch;

const RANDOM: &str = "training.shuffle = true\nmodel.dropout = 0.2";

#[track_caller]
fn assert_same_bits(resumed: &Finished, unbroken: &Finished, files: &[&str]) {
    for file in ["model", "optimizer"].iter().chain(files) {
        let read = |run: &Finished| {
            read_tensors(run.checkpoint("last").join(format!("{file}.safetensors")))
        };
        assert_eq!(read(resumed), read(unbroken), "{file}");
    }
    assert_eq!(resumed.records(), unbroken.records());
    assert_eq!(resumed.json["metrics"], unbroken.json["metrics"]);
}

/// It breaks in mid-epoch, so training's AUROC needs its saved rows; and after the plateau has
/// reduced.
#[test]
#[ignore = "slow; make test-system"]
fn every_optimizer_and_schedule_resumes_bit_for_bit() {
    let bench =
        Bench::new(&[CATALOGUE, RANDOM, "optimizers.history.noise = 0.1\ntraining.ema = 0.9"]);
    for (processes, step) in [(1, 2), (2, 8)] {
        let resumed =
            bench.resume(&bench.broken_in(step, processes), processes, &[MENDED]).completed();
        assert_same_bits(&resumed, &bench.run(processes, &[]).completed(), &["ema"]);
    }
}

#[test]
fn they_resume_on_another_number_of_processes() {
    let bench = Bench::new(&[CATALOGUE]);
    let resumed = bench.resume(&bench.broken_in(5, 3), 2, &[MENDED]).completed();
    assert_as_pytorch(&resumed, "catalogue", ROUNDING);
}

#[test]
fn the_loss_scale_resumes_and_so_does_a_schedule_that_overflows_held_back() {
    let half = "training.precision = 'fp16'\noptimizers.sgd.scheduler = { warmup = 9 }";
    let bench = Bench::new(&[PLAIN, RANDOM, half]);
    let unbroken = bench.run(1, &[]).completed();
    assert!(by_step(&unbroken, "loss_scale")[4] < 65536.0);
    assert_same_bits(
        &bench.resume(&bench.broken_in(5, 1), 1, &[MENDED]).completed(),
        &unbroken,
        &[],
    );
}

#[test]
fn a_panic_in_the_second_stage_saves_no_half_step() {
    let bench = Bench::new(&[STAGES, RANDOM, "model.batch_norm = true"]);
    for processes in [1, 2] {
        let rank = processes - 1;
        let panic = format!(
            "model.mishaps=[{{ what = 'panic', step = 5, stage = 'second', rank = {rank} }}]"
        );
        let broken = bench.run(processes, &[&panic]).with_code(1);
        assert_eq!(broken.json["failure"]["saved_step"], 4);
        let resumed = bench.resume(&broken, processes, &[MENDED]).completed();
        assert_same_bits(&resumed, &bench.run(processes, &[]).completed(), &[]);
    }
}

#[test]
fn half_the_batch_with_twice_the_accumulation_goes_on_alike() {
    let bench = Bench::new(&[CLASSIC, "training = { batch_size = 10, accumulate = 1 }"]);
    let broken = bench.broken_in(5, 1);
    let resumed =
        bench.resume(&broken, 1, &[MENDED, "training.batch_size=5", "training.accumulate=2"]);
    assert_as_pytorch(&resumed.completed(), "classic", ROUNDING);
}

#[test]
fn another_rate_is_applied_with_a_line_that_says_how() {
    let bench =
        Bench::new(&[PLAIN, "optimizers.sgd.scheduler = { type = 'exponential', gamma = 0.5 }"]);
    let resumed =
        bench.resume(&bench.broken_in(5, 1), 1, &[MENDED, "optimizers.sgd.lr=0.2"]).completed();
    assert_eq!(by_step(&resumed, "lr"), [0.05, 0.05, 0.05, 0.025, 0.1, 0.1, 0.05, 0.05, 0.05]);
    let line = "optimizers.sgd.lr: 0.05 → 0.2; its schedule continues from this step";
    assert!(resumed.stderr.contains(line), "{}", resumed.stderr);
}

#[test]
fn more_epochs_stretch_a_one_cycle_schedule_or_are_refused() {
    let bench = Bench::new(&[CLASSIC]);
    let run = bench.run(1, &[]).completed();
    let fixed = ["training.epochs=6", "optimizers.adamw.scheduler.total_steps=12"];
    bench.resume(&run, 1, &fixed).refused(&["total_steps", "12 steps", "needs 18"]);

    let longer = bench.resume(&run, 1, &["training.epochs=6"]).completed();
    assert!(longer.stderr.contains("fitted to the new length"), "{}", longer.stderr);
    let expected = &EXPECTED["longer_cycle"].as_array().unwrap()[12..];
    assert_close(&json!(by_step(&longer, "lr")[12..]), &json!(expected), 1e-8, "the rates");
}

#[test]
fn a_plateau_that_follows_another_metric_forgets_its_best() {
    let plateau = "
        training.epochs = 1
        optimizers.sgd.scheduler = { type = 'reduce_on_plateau', patience = 0, factor = 0.5 }
        handlers.scripted = { plugin = 'ARITHMETIC', scores = ['900', '800', '700', '750', '600'] }
    ";
    let bench = Bench::new(&[PLAIN, plateau]);
    let sets = ["training.epochs=5", "optimizers.sgd.scheduler.metric=valid.score"];
    let resumed = bench.resume(&bench.run(1, &[]).completed(), 1, &sets).completed();
    assert_eq!(by_step(&resumed, "lr"), [&[0.05; 12][..], &[0.025; 3]].concat());
}
