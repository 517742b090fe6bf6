//! The pages' Rust is that of `tests/plugins/probe/src/guide`, which these tests run.

use std::fs;

use orchestrator_tests::{Lab, block, json_lines, read_tensors, repository};
use serde_json::Value;

use super::support::{assert_shaped_like, train, with_crate};
use crate::spine::support::{assert_near, handler, probe, tiny};

const NO_SCORES: &str = "losses = {}\nmetrics = {}";

fn source(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Without what rustfmt may move.
fn bare(code: &str) -> String {
    code.split_whitespace().collect()
}

#[track_caller]
fn assert_has_lines(whole: &str, excerpt: &str) {
    for line in excerpt.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        assert!(whole.contains(line), "`{line}` is not in:\n{whole}");
    }
}

#[test]
fn the_rust_on_the_pages_is_what_is_compiled() {
    for (file, code) in [
        ("model", block("docs/plugins.md", "impl Model for Autoencoder")),
        ("handler", block("docs/plugins.md", "impl Handler for Halver")),
        ("dataset", block("docs/plugins.md", "impl Dataset for Noise")),
        ("optimizer", block("docs/plugins.md", "impl Optimizer for Signum")),
        ("sentences", block("docs/data.md", "impl Dataset for Sentences")),
        ("listener", block("docs/events.md", "setup.subscribe(")),
        ("worst_loss", block("docs/outputs.md", "worst_loss")),
        ("painter", block("docs/watching.md", "is_plotted")),
        ("printer", block("docs/watching.md", "impl Handler for Printer")),
    ] {
        let compiled = source(&format!("tests/plugins/probe/src/guide/{file}.rs"));
        assert!(bare(&compiled).contains(&bare(&code)), "{file}.rs lacks:\n{code}");
    }
    for (file, excerpt) in [
        ("tests/plugins/probe/src/lib.rs", block("docs/plugins.md", "export!(")),
        // These three are from doctests.
        ("plugin-api/torch/src/devices.rs", block("docs/plugins.md", ".on_device(")),
        ("plugin-api/torch/src/devices.rs", block("docs/plugins.md", ".to_device(")),
        ("plugin-api/torch/src/model.rs", block("docs/plugins.md", "TestModel::<Classifier>")),
    ] {
        assert_has_lines(&source(file), &excerpt);
    }
}

#[test]
fn the_manifest_on_the_pages_is_that_of_a_new_crate() {
    let lab = Lab::new();
    lab.run(&["new", "model", "mine"]).completed();
    let manifest = lab.read("mine/Cargo.toml");
    assert_has_lines(&manifest, &block("docs/plugins.md", "crate-type"));
    assert_has_lines(&manifest, &block("docs/install.md", "registry = "));
}

#[test]
fn the_four_kinds_train_together() {
    let lab = with_crate("mine");
    let settings = [
        // This library has more than one of each.
        "model.type=autoencoder",
        "data.train.type=noise",
        // With these it learns 24 samples by heart, and its loss rises on the way.
        "optimizers.signum.lr=0.1",
        "optimizers.signum.momentum=0.5",
        "variables.code=4",
        "data.train.samples=24",
        "training={ epochs = 12, batch_size = 6 }",
        "launch.processes=2",
    ];
    let experiment = block("docs/plugins.md", "variables.code");
    let run = train(&lab, &[NO_SCORES, &experiment], &settings);
    assert_eq!(run.weights()["encoder.weight"].shape, [4, 4]);
    let first = run.records()[0]["metrics"]["error"].as_f64().unwrap();
    assert!(run.metric("train", "error") < first / 4.0, "{}", run.stderr);
    assert!(run.metric("train", "code_size") > 0.0);
    assert!(run.stderr.contains("halver: the rate is now 0.05"), "{}", run.stderr);
}

#[test]
fn sentences_are_padded_and_an_optimizer_plugin_steps_by_its_rate() {
    let lab = with_crate("sentences");
    fs::copy(lab.path("sentences"), lab.path("signum")).unwrap();
    lab.write("train.txt", String::from_iter((1..=10).map(|length| "a".repeat(length) + "\n")));
    let data = block("docs/data.md", "./sentences");
    let optimizer = block("docs/optimizers.md", "./signum");
    let settings: [&str; 3] =
        [&probe("model", "counter", ""), "data.train.type=sentences", "training.batch_size=9"];
    let run = train(&lab, &[NO_SCORES, &data, &optimizer], &settings);
    assert_near(9.0 * run.metric("train", "bytes") + run.metric("valid", "bytes"), 55.0);
    assert_near(run.weights()["weight"].values()[0], -2e-4);
}

#[test]
fn handlers_listen_gather_and_print() {
    let lab = tiny();
    let handlers = ["listener", "worst_loss", "printer"].map(|kind| handler(kind, ""));
    let mut settings = Vec::from_iter(handlers.iter().map(String::as_str));
    settings.extend(["objective.metric=valid.worst_loss", "checkpoint.every=never"]);
    let training = "training = { max_steps = 101, batch_size = 1, validate_every = '101 steps' }";
    let run = train(&lab, &[training], &settings);

    let heard = run.stderr.lines().filter_map(|line| Some(line.split_once("listener: ")?.1));
    assert_eq!(Vec::from_iter(heard), ["step_end at 100", "phase_scored at 101"]);
    let (mean, worst) = (run.metric("valid", "loss"), run.metric("valid", "worst_loss"));
    assert!(mean < worst && worst < 2.0 * mean, "{worst} is not the worse of two around {mean}");
    assert_eq!(run.json["objective"]["goal"], "min");
    assert!(run.stderr.contains(&format!("printer: loss: {mean}")), "{}", run.stderr);
}

#[test]
fn a_model_records_each_kind_of_media_and_two_optimizers_share_it() {
    let lab = tiny();
    let optimizers = block("docs/optimizers.md", "[optimizers.biases]");
    let run = train(&lab, &[&optimizers], &[&probe("model", "painter", "")]);
    let state = read_tensors(run.checkpoint("last").join("optimizer.safetensors"));
    assert_eq!(
        Vec::from_iter(state.keys().filter_map(|name| name.strip_suffix(".exp_avg"))),
        [
            "biases.encoder.0.bias",
            "biases.head.bias",
            "weights.encoder.0.weight",
            "weights.head.weight"
        ]
    );

    let media = json_lines(run.run_dir().join("media.jsonl"));
    for line in block("docs/watching.md", "data:image/png").lines() {
        let common = r#""phase": "", "epoch": 1, "step": 1, "name": """#;
        let sample: Value = serde_json::from_str(&format!("{{ {common}, {line} }}")).unwrap();
        let kind = line.split('"').nth(1).unwrap();
        assert_shaped_like(media.iter().find(|real| real.get(kind).is_some()).unwrap(), &sample);
    }
}
