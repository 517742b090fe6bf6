//! What may change when a run is resumed.

use super::{TINY, assert_says, read};
use crate::experiment::{Change, compare};

/// From a run with the settings `saved` to one with `more` as well.
fn resume(saved: &[&str], more: &[&str]) -> Result<Vec<Change>, String> {
    let [saved, wanted] = [saved, &[saved, more].concat()].map(|each| read(TINY, each).unwrap());
    compare(&saved, &wanted).map_err(|invalid| invalid.to_string())
}

#[test]
fn a_change_that_cannot_be_honoured_is_refused_by_name() {
    for (setting, why) in [
        ("seed=1", "order of the data"),
        ("training.shuffle=true", "order of the data"),
        ("training.drop_last=true", "order of the data"),
        ("training.batch_size=4", "`batch_size` × `accumulate` must stay the same"),
        ("training.ema=0.9", "comparable"),
        ("losses.cross_entropy.scale=10", "comparable"),
        ("objective.metric=valid.accuracy", "old objective"),
        ("optimizers.sgd.type=adam", "saved optimizer state"),
        ("optimizers.sgd.match=['last.*']", "saved optimizer state"),
        ("metrics.accuracy.top_k=2", "under another name"),
    ] {
        let (key, _) = setting.split_once('=').unwrap();
        assert_says(&resume(&[], &[setting]).expect_err(setting), &[key, why]);
    }
}

#[test]
fn batches_may_be_cut_otherwise_unless_they_are_balanced() {
    let (whole, halved) =
        ("training.batch_size=8", ["training.batch_size=4", "training.accumulate=2"]);
    assert_eq!(resume(&[whole], &halved).unwrap().len(), 2);
    let balanced = [whole, "training.shuffle=true", "training.samples_per_class=1"];
    for more in [&halved[..], &["training.samples_per_class=2"]] {
        assert_says(&resume(&balanced, more).unwrap_err(), &["order of the data"]);
    }
}

#[test]
fn a_rate_that_its_schedule_ignores_cannot_change() {
    let cycle = "optimizers.sgd.scheduler={ type = 'one_cycle', max_lr = 0.05 }";
    let refusal = resume(&[cycle], &["optimizers.sgd.lr=0.2"]).unwrap_err();
    assert_says(&refusal, &["optimizers.sgd.lr", "ignores"]);
}

#[test]
fn max_steps_cannot_turn_a_schedules_epochs_into_steps() {
    let schedule = ["optimizers.sgd.scheduler={ type = 'step', step_size = 2 }"];
    let refusal = resume(&schedule, &["training.max_steps=14"]).unwrap_err();
    assert_says(&refusal, &["optimizers.sgd.scheduler.interval"]);
    let explicit = ["training.max_steps=14", "optimizers.sgd.scheduler.interval=epoch"];
    assert!(resume(&schedule, &explicit).is_ok());
}

#[test]
fn a_change_is_within_its_tables_and_not_a_key_that_starts_alike() {
    let changes = resume(&["optimizers={ adagrad = {} }"], &["optimizers.adagrad.lr_decay=0.5"]);
    let [change] = &changes.unwrap()[..] else { panic!("not one change") };
    let keys = ["optimizers.adagrad", "optimizers.adagrad.lr_decay", "optimizers.adagrad.lr"];
    assert_eq!(keys.map(|key| change.is_within(key)), [true, true, false]);
}
