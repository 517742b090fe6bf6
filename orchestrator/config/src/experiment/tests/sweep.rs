//! Mistakes in `[sweep]` that need no trial to be found.

use super::{TINY, assert_refused};

#[test]
fn a_bad_range_or_list_of_choices_is_refused_at_its_line() {
    for (key, entry, words) in [
        ("optimizers.sgd.lr", "{ min = 0.1, max = 0.01 }", "the range is empty"),
        ("optimizers.sgd.lr", "{ min = 0.1, max = 0.1 }", "the range is empty"),
        ("optimizers.sgd.lr", "{ min = 0, max = 1, log = true }", "above 0"),
        ("optimizers.sgd.lr", "{ min = 0, max = inf }", "finite"),
        ("optimizers.sgd.lr", "{ min = 0, maxx = 1 }", "did you mean `max`"),
        ("optimizers.sgd.lr", "{ choices = [] }", "must list from 1"),
        ("optimizers.sgd.lr", "{ choices = [1], log = true }", "no other key"),
        ("training.batch_size", "{ min = 1.5, max = 4, integer = true }", "whole numbers"),
        ("objective.metric", "{ choices = ['valid.loss'] }", "can't be searched"),
        ("seed", "[1, 2]", "choices"),
    ] {
        let text = format!("{TINY}[sweep.space]\n\"{key}\" = {entry}");
        assert_refused(&text, &[], &["tiny.toml:22:", words]);
    }
}

#[test]
fn a_bad_list_to_repeat_over_is_refused_at_its_line() {
    let many = format!("{:?}", Vec::from_iter(0..10_000));
    for (key, entry, words) in [
        ("seed", "3", "expected a list"),
        ("seed", "[]", "expected a list"),
        ("seed", "{ choices = [1, 2] }", "expected a list"),
        ("seed", "[1, 2, 1]", "lists 1 twice"),
        ("seed", &many, "9999 runs at most"),
        ("\"sweep.seed\"", "[1, 2]", "can't be searched or repeated"),
        ("training.epochs", "[1, 2]", "is in `space` too"),
    ] {
        let space = "[sweep.space]\n'training.epochs'.choices = [1]";
        let text = format!("{TINY}[sweep.repeat]\n{key} = {entry}\n{space}");
        assert_refused(&text, &[], &["tiny.toml:22:", words]);
    }
}

#[test]
fn a_bad_setting_is_refused() {
    for (setting, words) in [
        ("sweep.sampler=tep", "`tpe`"),
        ("sweep.trails=3", "did you mean `trials`"),
        ("sweep.repeats.seed=[1]", "did you mean `repeat`"),
        ("sweep.trials=10000", "from 1 to 9999"),
        ("sweep.asha.reduction=1", "at least 2"),
    ] {
        assert_refused(TINY, &[setting], &[words]);
    }
}
