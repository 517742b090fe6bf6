use std::fmt::Debug;

use orchestrator_toolbox::loss::LossKind;
use orchestrator_toolbox::metric::MetricKind;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fixture::{Fixture, parse};

fn round_trip<K: Serialize + DeserializeOwned + PartialEq + Debug>(fixture: &str) {
    for case in Fixture::read(fixture).cases::<K>() {
        assert_eq!(parse::<K>(&toml::to_string(&case.kind).unwrap()), case.kind);
    }
}

#[test]
fn options_round_trip_through_toml() {
    round_trip::<LossKind>("losses");
    round_trip::<MetricKind>("metrics");
}

#[test]
fn integers_serve_as_numbers() {
    let written: LossKind = parse("focal = { gamma = 2, alpha = 1, weight = [1, 2] }");
    assert_eq!(written, parse("focal = { alpha = 1.0, weight = [1.0, 2.0] }"));
}

#[test]
fn unknown_arguments_are_refused() {
    let error = toml::from_str::<LossKind>("mse = { beta = 1.0 }").unwrap_err();
    assert!(error.message().contains("unknown field `beta`"));
    let error = toml::from_str::<MetricKind>("auroc = { top_k = 2 }").unwrap_err();
    assert!(error.message().contains("unknown field `top_k`"));
    let error = toml::from_str::<LossKind>("bce = { weight = 'even' }").unwrap_err();
    assert!(error.message().contains("a number or a list of numbers"));
}

#[test]
fn bad_values_are_refused_by_key() {
    for (line, key) in [
        ("cross_entropy = { label_smoothing = 1.5 }", "label_smoothing"),
        ("cross_entropy = { weight = [1.0, -1.0] }", "weight"),
        ("nll = { weight = [0.0, 0.0] }", "weight"),
        ("bce = { weight = [] }", "weight"),
        ("bce_with_logits = { pos_weight = nan }", "pos_weight"),
        ("mse = { reduction = 'sum' }", "reduction"),
        ("l1 = { reduction = 'batchmean' }", "reduction"),
        ("kl_div = { reduction = 'none' }", "reduction"),
        ("smooth_l1 = { beta = -1.0 }", "beta"),
        ("huber = { delta = 0.0 }", "delta"),
        ("dice = { sigmoid = true, softmax = true }", "softmax"),
        ("focal = { alpha = 2.0 }", "alpha"),
        ("focal = { alpha = 0.2, use_softmax = true, include_background = false }", "alpha"),
        ("triplet_margin = { margin = 0.0 }", "margin"),
        ("contrastive = { p = inf }", "p"),
    ] {
        assert_eq!(parse::<LossKind>(line).validate().unwrap_err().key, key, "{line}");
    }
    for (line, key) in [
        ("accuracy = { top_k = 0 }", "top_k"),
        ("accuracy = { top_k = 2, task = 'binary' }", "top_k"),
        ("f1 = { threshold = 2.0 }", "threshold"),
        ("f1 = { threshold = 0.3, task = 'multiclass' }", "threshold"),
        ("auroc = { num_classes = 0 }", "num_classes"),
        ("iou = { num_labels = 2, task = 'multiclass' }", "num_labels"),
        ("hausdorff = { percentile = 101 }", "percentile"),
        ("hausdorff = { spacing = [1.0, 0.0] }", "spacing"),
    ] {
        assert_eq!(parse::<MetricKind>(line).validate().unwrap_err().key, key, "{line}");
    }
}
