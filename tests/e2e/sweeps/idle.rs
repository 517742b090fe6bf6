//! Keys whose values all make the same trial.

use super::*;

const ONE_CYCLE: &str = "{ type = 'one_cycle', max_lr = 0.01 }";

/// The keys that were warned of before the first trial.
fn warned(sweep: &Finished) -> Vec<&str> {
    let (before, _) = sweep.stderr.split_once("trials to run").unwrap();
    let warnings = before.lines().filter_map(|line| line.strip_prefix("warning: searching "));
    warnings.filter_map(|line| Some(line.split_once(" changes nothing")?.0)).collect()
}

#[track_caller]
fn assert_twins(sweep: &Finished) {
    let losses = column(&sweep.json, "/metrics/valid/loss");
    assert!(losses[0].is_f64() && losses[0] == losses[1], "{losses:?}");
}

#[test]
fn keys_that_a_scheduler_or_every_split_overrides_are_warned_of() {
    let lab = landscape(
        r#"trials = 2
        [sweep.space]
        "data.limit" = { min = 1, max = 3, integer = true }
        "optimizers.sgd.lr" = { min = 1e-4, max = 0.1 }
        "optimizers.sgd.momentum" = { min = 0.1, max = 0.9 }
        "variables.slope" = { min = 0, max = 1 }
        "variables.x" = { choices = [0] }"#,
    );
    let scheduler = format!("optimizers.sgd.scheduler={ONE_CYCLE}");
    let limits = ["data.train.limit=4", "data.valid.limit=4", "data.test.limit=4"];
    let sweep = lab.run(&with(&with(SWEEP, &limits), &[&scheduler])).completed();
    assert_eq!(warned(&sweep), ["data.limit", "optimizers.sgd.lr", "optimizers.sgd.momentum"]);
    assert_said(&sweep, "data.limit changes nothing: all its values give the same experiment");
    assert_said(&sweep, "sgd.lr changes nothing: the scheduler sets that itself");
    assert_twins(&sweep);
}

#[test]
fn a_cycled_first_beta_is_warned_of() {
    let lab = landscape("space.optimizers.sgd.betas.choices = [[0.5, 0.99], [0.9, 0.99]]");
    let scheduler = format!("optimizers.sgd.scheduler={ONE_CYCLE}");
    let sweep = lab.run(&with(SWEEP, &["optimizers.sgd.type=adam", &scheduler])).completed();
    assert_eq!(warned(&sweep), ["optimizers.sgd.betas"]);
    assert_twins(&sweep);
}

#[test]
fn a_key_that_counts_in_some_trials_or_splits_is_not_warned_of() {
    let lab = landscape(&format!(
        r#"trials = 1
        [sweep.space]
        "data.limit" = {{ choices = [2, 3] }}
        "optimizers.sgd.lr" = {{ min = 1e-4, max = 0.1 }}
        "optimizers.sgd.scheduler" = {{ choices = [{ONE_CYCLE}, "cosine_annealing"] }}"#
    ));
    let sweep = lab.run(&with(SWEEP, &["data.valid.limit=4"])).completed();
    assert_eq!(warned(&sweep), [""; 0]);
}
