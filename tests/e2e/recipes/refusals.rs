//! What doesn't fit is refused before the first step, by name.

use orchestrator_tests::json_lines;

use super::bench::*;

#[track_caller]
fn assert_refused(base: &str, cases: &[(&str, &[&str])]) {
    for (layer, words) in cases {
        let refused = Bench::new(&[base, layer]).run(1, &[]).refused(words);
        let folder = refused.json["run_dir"].as_str();
        assert!(
            folder.is_none_or(|folder| json_lines(format!("{folder}/metrics.jsonl")).is_empty())
        );
    }
}

#[test]
fn a_loss_or_metric_that_does_not_fit_is_named_with_both_shapes() {
    assert_refused(
        PLAIN,
        &[
            (
                "losses.fit = { type = 'mse', target = 'true_value' }",
                &["losses.fit", "[2, 3]", "[2, 2]"],
            ),
            ("metrics.iou = { target = 'true_mask' }", &["metrics.iou", "[2, 3]", "[2, 4, 4]"]),
            (
                "losses.cross_entropy.weight = [1, 2]",
                &["losses.cross_entropy", "`weight` has 2", "expected 3"],
            ),
            (
                "metrics.accuracy.output = 'outpt'",
                &["metrics.accuracy.output", "did you mean `output`"],
            ),
            (
                "losses.mse.target = 'true_valu'",
                &["losses.mse.target", "did you mean `true_value`"],
            ),
            ("losses.cros_entropy = {}", &["losses.cros_entropy", "did you mean `cross_entropy`"]),
        ],
    );
}

#[test]
fn a_plateau_must_follow_a_metric_that_something_produces() {
    let plateau =
        "optimizers.sgd.scheduler = { type = 'reduce_on_plateau', metric = 'valid.accuracy' }";
    assert_refused(
        PLAIN,
        &[(plateau, &["optimizers.sgd.scheduler.metric", "nothing produces it"])],
    );
}

#[test]
fn a_pattern_must_match_and_a_stage_claims_a_parameter_once() {
    assert_refused(
        STAGES,
        &[
            (
                "optimizers.sgd.match = ['trunk.*', 'clas.*']",
                &["optimizers.sgd.match", "`clas.*` matches no parameter", "class.weight"],
            ),
            (
                "optimizers.adamw = { match = 'value.bias', stage = 'second' }",
                &["optimizers.adamw.match", "`value.bias`", "`adam`"],
            ),
            ("losses.mse.stage = 'first'", &["the stage `second` has no loss"]),
        ],
    );
}
