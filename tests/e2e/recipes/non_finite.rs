//! Overflows, NaNs and the loss scale.

use orchestrator_tests::{Finished, read_tensors};
use serde_json::json;

use super::bench::*;

const EVERY_STEP: &str = "checkpoint = { every = '1 step', keep = 'all' }";

const SCHEDULED: &str = "
    training.epochs = 2
    losses.cross_entropy.scale = 0.1
    optimizers.sgd = { lr = 1, momentum = 0.9, scheduler = { type = 'exponential', gamma = 0.5, \
                         interval = 'step' } }
";

fn saved(run: &Finished, step: u64, file: &str) -> orchestrator_tests::Tensors {
    read_tensors(run.run_dir().join(format!("checkpoints/step-{step:08}/{file}.safetensors")))
}

/// Step 3 of 6 changed nothing, on any rank.
#[track_caller]
fn assert_third_is_skipped(run: &Finished) {
    assert_eq!(by_step(run, "skipped"), [0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    for file in ["model", "optimizer"] {
        assert_eq!(saved(run, 3, file), saved(run, 2, file));
        assert_ne!(saved(run, 4, file), saved(run, 3, file));
    }
    let rates: Vec<_> = by_step(run, "lr").into_iter().filter(|rate| rate.is_finite()).collect();
    assert_eq!(rates, [1.0, 0.5, 0.25, 0.125, 0.0625]);
}

#[test]
fn clipping_sees_the_gradient_without_its_loss_scale() {
    // The gradient is 32 × the input, of norm 10. Half precision holds 32 × 1024, and not twice
    // that.
    let data = json!({ "input": [[6.0 / 32.0, 8.0 / 32.0]], "target": [[-100.0]] });
    let clipped = "
        model.heads.output = [1]
        training = { epochs = 7, precision = 'fp16', clip.norm = 1, log_grad_norm = 'total' }
        losses.l1.scale = 32
        optimizers.sgd = { lr = 1, match = '*.weight' }
    ";
    let bench = Bench::on(data, &[clipped, EVERY_STEP]);
    let run = bench.run(1, &[]).completed();
    assert_eq!([by_step(&run, "loss_scale")[6], by_step(&run, "grad_norm")[6]], [1024.0, 10.0]);
    let [before, after] = [6, 7].map(|step| saved(&run, step, "model")["output.weight"].values());
    let update = json!([after[0] - before[0], after[1] - before[1]]);
    assert_close(&update, &json!([-0.6, -0.8]), 1e-6, "the update");
}

#[test]
fn an_overflow_on_one_rank_is_skipped_by_all() {
    let overflow = "
        training.precision = 'fp16'
        model.mishaps = [{ what = 'overflow', step = 3, rank = 1 }]
    ";
    let bench = Bench::new(&[PLAIN, SCHEDULED, EVERY_STEP, overflow]);
    let run = bench.run(2, &[]).completed();
    assert_third_is_skipped(&run);
    assert_eq!(by_step(&run, "loss_scale"), [[65536.0; 3], [32768.0; 3]].concat());
    // Rank 1 saves nothing, but it would show in the later losses had it gone its own way.
    let on_rank_0 = bench.run(2, &["model.mishaps=[{ what = 'overflow', step = 3, rank = 0 }]"]);
    assert_eq!(run.records(), on_rank_0.completed().records());
}

#[test]
fn a_nan_fails_the_run_by_name_and_a_resume_can_skip_it() {
    for (what, names) in [("nan_loss", "loss `cross_entropy`"), ("nan_gradient", "output.weight")] {
        let mishap = format!("model.mishaps = [{{ what = '{what}', step = 3, rank = 1 }}]");
        let bench = Bench::new(&[PLAIN, SCHEDULED, EVERY_STEP, &mishap]);
        let failed = bench.run(2, &[]).with_code(1);
        assert!(failed.message().contains(names), "{}", failed.message());
        let failure = &failed.json["failure"];
        assert_eq!(
            json!([failure["kind"], failure["step"], failure["saved_step"]]),
            json!(["non_finite", 3, 2])
        );
        if what == "nan_loss" {
            assert_eq!(json!([failure["rank"], failure["sample_ids"]]), json!([1, [20, 21, 22]]));
        }

        let skipped = bench.resume(&failed, 2, &["training.on_non_finite=skip"]).completed();
        assert!(skipped.stderr.contains("step 3 is skipped"), "{}", skipped.stderr);
        assert_eq!(saved(&skipped, 3, "model"), saved(&skipped, 2, "model"));
    }
}

#[test]
fn a_skipped_loss_counts_for_nothing() {
    let skip = "
        training.on_non_finite = 'skip'
        model.mishaps = [{ what = 'nan_loss', step = 3, rank = 1 }]
        metrics.auroc = {}
    ";
    let bench = Bench::new(&[PLAIN, SCHEDULED, EVERY_STEP, skip]);
    let run = bench.run(2, &[]).completed();
    assert_third_is_skipped(&run);
    let (losses, epoch) = (by_step(&run, "loss"), &records(&run, "train", "epoch")[0]["metrics"]);
    let expected = json!({ "loss": (losses[0] + losses[1]) / 2.0, "skipped": 1.0 / 3.0 });
    assert_close(epoch, &expected, 1e-12, "the first epoch");
    assert!(epoch["auroc"].is_f64());
}

#[test]
fn a_nan_is_never_the_best() {
    let scripted = "
        training.epochs = 4
        handlers.scripted = { plugin = 'ARITHMETIC', scores = ['NaN', '0.5', 'NaN', '0.4'] }
        objective.metric = 'valid.score'
    ";
    let bench = Bench::new(&[PLAIN, scripted]);
    let run = bench.run(1, &[]).completed();
    assert_eq!(run.json["objective"]["value"], 0.4);
    assert!(run.checkpoint("best").ends_with("step-00000012"));

    let run = bench.run(1, &["handlers.scripted.scores=['NaN', 'NaN', 'NaN', 'NaN']"]).completed();
    assert!(run.json["objective"]["value"].is_null() && run.json["checkpoints"]["best"].is_null());
    assert_eq!(run.json["metrics"]["valid"].get("score"), Some(&json!(null)));
}
