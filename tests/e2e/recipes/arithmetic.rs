//! The ways in which sharing out a batch changes other trainers' answers.

use serde_json::{Value, json};

use super::bench::*;

fn inputs(samples: u32) -> Value {
    (1..=samples).map(|n| json!([f64::from(n).sin(), f64::from(n * n).cos()])).collect()
}

/// Two samples: one of 1 token, and one of 9.
fn sentences() -> Value {
    let tokens = [[2, -100, -100, -100, -100, -100, -100, -100, -100], [0, 1, 2, 2, 1, 0, 0, 1, 1]];
    json!({ "input": inputs(2), "target": tokens, "true_value": [[0.5], [-2.0]] })
}

const TOKENS: &str = "
    model = { trunk = 3, heads = { output = [9, 3] } }
    training = { epochs = 3, batch_size = 2 }
    losses.cross_entropy = { class_dim = -1 }
    optimizers.sgd = { lr = 0.5 }
";

#[test]
fn batches_of_1_and_9_tokens_match_one_of_10() {
    let bench = Bench::on(sentences(), &[TOKENS]);
    let whole = bench.run(1, &[]).completed();
    let apart = ["training.batch_size=1", "training.accumulate=2"];
    assert_matches(&bench.run(1, &apart).completed(), &whole);
    assert_matches(&bench.run(2, &[]).completed(), &whole);
}

#[test]
fn losses_per_sample_and_per_token_keep_their_own_divisors() {
    let both = "model.heads.value = [1]\nlosses.mse = { output = 'value', target = 'true_value' }";
    let bench = Bench::on(sentences(), &[TOKENS, both]);
    assert_matches(&bench.run(2, &[]).completed(), &bench.run(1, &[]).completed());
}

#[test]
fn ignored_targets_add_nothing_on_one_rank_or_on_all() {
    let data = json!({ "input": inputs(8), "target": [0, 1, -100, -100, -100, -100, -100, -100] });
    let bench = Bench::on(data, &[PLAIN, "training.batch_size = 4\noptimizers.sgd.momentum = 0.9"]);
    let shared = bench.run(2, &[]).completed();
    assert_matches(&shared, &bench.run(1, &[]).completed());
    assert_eq!(by_step(&shared, "loss")[1], 0.0);

    let without = bench.run(1, &["data.train.rows=[0, 2]"]).completed();
    let seen =
        |run| [as_json(&orchestrator_tests::Finished::weights(run)), run.json["metrics"].clone()];
    assert_close(&seen(&shared).into(), &seen(&without).into(), ROUNDING, "without them");
}

#[test]
fn an_unused_head_stays_and_one_used_on_a_single_rank_matches() {
    let data = json!({ "input": inputs(4), "target": [0, 1, 2, 1], "rare": [0, 0, 1, 1] });
    let heads = "
        model = { trunk = 3, heads = { output = [3], unused = [2], rare = [2] } }
        training = { epochs = 5, batch_size = 4 }
        losses.cross_entropy = {}
        optimizers.adamw = { lr = 0.05, weight_decay = 0.5 }
    ";
    let bench = Bench::on(data, &[heads]);
    let start = bench.run(1, &["optimizers.adamw.lr=0"]).completed().weights();
    let runs = [1, 2].map(|processes| bench.run(processes, &[]).completed());
    let [alone, shared] = runs.each_ref().map(|run| run.metric("train", "rare"));
    assert_close(&shared.into(), &alone.into(), ROUNDING, "the loss that rank 0 left out");
    let [alone, shared] = runs.map(|run| run.weights());
    assert_eq!(shared["unused.weight"], start["unused.weight"]);
    assert_ne!(shared["rare.weight"], start["rare.weight"]);
    assert_close(&as_json(&shared), &as_json(&alone), ROUNDING, "weights");
}

#[test]
fn batch_norm_scores_the_same_when_evaluated_on_one_process() {
    let bench = Bench::new(&[PLAIN, "model.batch_norm = true"]);
    let run = bench.run(2, &[]).completed();
    assert_ne!(run.weights()["mean"].values(), [0.0; 4]);
    let folder = run.run_dir();
    let again = bench.0.run(&[
        "evaluate",
        folder.to_str().unwrap(),
        "--split",
        "valid",
        "--processes",
        "1",
    ]);
    let loss = again.completed().metric("valid", "loss");
    assert_close(&loss.into(), &run.metric("valid", "loss").into(), 1e-6, "the loss");
}

#[test]
fn batch_norm_over_one_sample_leaves_no_nan() {
    // The last batch has 2 samples.
    let bench = Bench::new(&[PLAIN, "model.batch_norm = true\ntraining.batch_size = 7"]);
    let run = bench.run(2, &[]).completed();
    let variance = run.weights()["variance"].values();
    assert!(variance.iter().all(|value| value.is_finite() && *value != 1.0), "{variance:?}");
    assert!(run.metric("valid", "loss").is_finite());
}

#[test]
fn five_batches_in_groups_of_two_are_three_steps_of_the_schedule() {
    let groups = "
        training = { epochs = 1, batch_size = 5, accumulate = 2 }
        optimizers.sgd = { lr = 0.3, scheduler = { type = 'polynomial', interval = 'step' } }
    ";
    let bench = Bench::new(&[PLAIN, groups]);
    let run = bench.run(2, &[]).completed();
    assert_eq!(run.json["steps"], 3);
    assert_close(&by_step(&run, "lr").into(), &json!([0.3, 0.2, 0.1]), 1e-12, "the rates");
}

#[test]
fn an_optimizer_that_draws_noise_draws_the_same_on_any_number_of_processes() {
    let noisy = "
        optimizers.sgd.match = 'trunk.*'
        optimizers.history = { plugin = 'ARITHMETIC', match = 'output.*', lr = 0.05, noise = 1 }
    ";
    let bench = Bench::new(&[PLAIN, noisy]);
    assert_matches(&bench.run(2, &[]).completed(), &bench.run(1, &[]).completed());
}

#[test]
fn mined_triplets_give_the_same_weights_on_any_number_of_processes() {
    // The last batch leaves a rank with nothing, and this miner draws at random.
    let triplets = "
        model = { trunk = 5, heads = { output = [3] } }
        training = { epochs = 2, batch_size = 7, shuffle = true }
        losses.triplet_margin = { miner = 'distance_weighted', normalize = true }
        optimizers.sgd = { lr = 0.1 }
    ";
    let bench = Bench::new(&[triplets]);
    let alone = bench.run(1, &[]).completed();
    assert!(alone.metric("train", "triplet_margin") > 0.0);
    for processes in [2, 3] {
        assert_matches(&bench.run(processes, &[]).completed(), &alone);
    }
}

#[test]
fn an_output_is_never_its_own_target() {
    let data = json!({ "input": inputs(2), "depth": [[1.0], [2.0]], "wanted": [[1.0], [2.0]] });
    let named_alike = "
        model.heads.depth = [1]
        losses.same = { type = 'mse', output = 'depth', target = 'depth' }
        losses.other = { type = 'mse', output = 'depth', target = 'wanted' }
    ";
    let run = Bench::on(data, &[named_alike]).run(1, &[]).completed();
    assert_eq!(run.metric("valid", "same"), run.metric("valid", "other"));
}
