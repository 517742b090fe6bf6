//! Which label is which output.

use orchestrator_tests::{Lab, json_lines, repository, succeed};

use super::{TABLES, predictions, train, with_module, write_splits};
use crate::crashes::rig::assert_says;
use crate::spine::support::{run, tiny};

fn idx(code: u8, shape: &[u32], values: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, code, shape.len() as u8].into_iter().chain(sizes).chain(values).collect()
}

#[test]
fn a_masks_ignored_value_is_no_class_for_any_loss_or_metric() {
    let lab = with_module(
        "identity.pt",
        "data = { path = 'x', labels = 'y', train = {}, test = {} }
        losses.cross_entropy.ignore_index = 255
        losses.overlap = { type = 'dice', softmax = true }
        losses.focal = { use_softmax = true, gamma = 0 }
        metrics = { accuracy = {}, dice = {} }",
    );
    // Class 1 has the probabilities 3/4, 3/4, 1/4 and, where it is ignored, 3/4.
    let odds = 3f32.ln();
    let logits = [0.0, 0.0, 0.0, 0.0, odds, odds, -odds, odds];
    lab.write("project/x", idx(0x0d, &[1, 2, 2, 2], logits.iter().flat_map(|x| x.to_be_bytes())));
    lab.write("project/y", idx(0x08, &[1, 2, 2], [1, 0, 0, 255]));

    let run = train(&lab, "run", &[]).completed();
    let entropy = -(2.0 * 0.75f64.ln() + 0.25f64.ln()) / 3.0;
    for (name, expected) in [
        ("cross_entropy", entropy),
        ("focal", entropy / 2.0),
        ("overlap", 1.0 - (1.5 / 2.75 + 2.0 / 3.25) / 2.0),
        ("accuracy", 2.0 / 3.0),
        ("dice", 2.0 / 3.0),
    ] {
        assert!((run.metric("test", name) - expected).abs() < 1e-5, "{name}: {:#}", run.json);
    }
    let plan = lab.run(&["check", "project/experiment.toml"]).completed();
    assert_eq!(plan.json["plan"]["classes"], serde_json::json!(["0", "1"]));
}

#[test]
fn an_ignored_class_with_an_output_of_its_own_is_never_predicted() {
    let lab = with_module("identity.pt", &format!("{TABLES}losses.cross_entropy.ignore_index = 0"));
    write_splits(&lab, 3, &[("0", 0), ("1", 1), ("2", 2)]);
    let run = train(&lab, "run", &[]).completed();
    let loss = (2f64.exp() + 2.0).ln() - 2.0;
    assert!((run.metric("test", "loss") - loss).abs() < 1e-6);
    assert_eq!(predictions(&lab, "run", &[]), [1, 1, 2]);
}

#[test]
fn ignoring_a_label_changes_neither_the_classes_order_nor_what_others_read() {
    let lab = with_module("identity.pt", TABLES);
    // The sample with the label 3 is the one that the module gets wrong.
    write_splits(&lab, 3, &[("1", 0), ("2", 1), ("3", 0)]);
    let (right, wrong) = ((2f64.exp() + 2.0).ln() - 2.0, (2f64.exp() + 2.0).ln());
    let by_metric = ["metrics.some={type='accuracy',ignore_index=3}"];
    let run = train(&lab, "metric", &by_metric).completed();
    assert_eq!([run.metric("test", "some"), run.metric("test", "accuracy")], [1.0, 2.0 / 3.0]);
    assert!((run.metric("test", "loss") - (2.0 * right + wrong) / 3.0).abs() < 1e-6);

    let run = train(&lab, "loss", &["losses.cross_entropy.ignore_index=2"]).completed();
    assert_eq!(run.metric("test", "accuracy"), 2.0 / 3.0);
    assert!((run.metric("test", "loss") - (right + wrong) / 2.0).abs() < 1e-6);
}

#[test]
fn an_ignored_last_class_may_have_an_output_or_none() {
    let tables = "losses.cross_entropy.ignore_index = 2\nmetrics.accuracy.ignore_index = 2";
    let lab = with_module("identity.pt", &TABLES.replace("metrics.accuracy = {}", tables));
    for width in [2, 3] {
        write_splits(&lab, width, &[("0", 0), ("1", 1), ("2", 0)]);
        let run = train(&lab, &format!("run{width}"), &[]).completed();
        assert_eq!(run.metric("test", "accuracy"), 1.0);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    }
}

#[test]
fn what_the_first_release_trained_with_an_ignored_class_keeps_it() {
    let lab = Lab::new();
    let stored = repository().join("tests/fixtures/ignored-1/.");
    succeed(lab.program("cp").arg("-r").arg(stored).arg("."));
    let before: serde_json::Value = serde_json::from_str(&lab.read("run/result.json")).unwrap();

    let evaluated = lab.run(&["evaluate", "run"]).completed();
    let stored_loss = before["metrics"]["test"]["loss"].as_f64().unwrap();
    assert!((evaluated.metric("test", "loss") - stored_loss).abs() < 1e-5);
    let resumed = lab.run(&["resume", "run", "--set", "training.epochs=2"]).completed();
    assert_eq!(resumed.weights()["layers.0.bias"].shape, [3]);
    for command in [evaluated, resumed] {
        assert_says(&command.stderr, &["warning: the label 255 is not ignored"]);
    }
    let sweep = lab.run(&["resume", "sweep", "--set", "sweep.trials=2"]).completed();
    assert_says(&sweep.stderr, &["warning: the earlier trials misread these files"]);
}

#[test]
fn a_wider_model_gets_a_warning_until_the_classes_are_listed() {
    let lab = with_module("identity.pt", TABLES);
    write_splits(&lab, 12, &[("0", 0), ("2", 2), ("10", 10)]);
    let unlisted = train(&lab, "unlisted", &[]).completed();
    assert_says(
        &unlisted.stderr,
        &["warning: the model has 12 output(s)", "`0`, `2`, `10`", "data.classes"],
    );
    // Output 10 stands for no class, and the other three are tied.
    assert_eq!(predictions(&lab, "unlisted", &[]), [0, 10, 0]);

    let listed = train(&lab, "listed", &["data.classes=[0,1,2,3,4,5,6,7,8,9,10,11]"]).completed();
    assert!(!listed.stderr.contains("warning"), "{}", listed.stderr);
    assert_eq!(listed.metric("test", "accuracy"), 1.0);
    assert_eq!(predictions(&lab, "listed", &[]), [0, 2, 10]);
}

#[test]
fn a_narrower_model_is_refused_only_if_a_sample_needs_the_missing_output() {
    let lab = with_module("identity.pt", TABLES);
    write_splits(&lab, 3, &[("a", 0), ("b", 1), ("c", 2), ("d", 0)]);
    lab.run(&["check", "project/experiment.toml"]).refused(&["3 output(s)", "4 classes"]);
    let run = train(&lab, "run", &["data.limit=3"]).completed();
    assert_says(&run.stderr, &["The last classes can't be predicted"]);
}

#[test]
fn a_file_to_predict_may_have_placeholders_and_new_categories() {
    let lab = tiny();
    for split in ["train", "valid", "test"] {
        lab.write(&format!("{split}.csv"), format!("a,b,label\n{},red,0\n0,blue,1\n", split.len()));
    }
    let run_dir = run(&lab, 1, &["data.categorical=b"]).completed().run_dir();
    let predict = |rows: &str, settings: &[&str]| {
        lab.write("new.csv", format!("a,b,label\n{rows}"));
        let run_dir = run_dir.to_str().unwrap();
        lab.run(
            &[&["predict", run_dir, "--data", "new.csv", "--output", "rows.jsonl"], settings]
                .concat(),
        )
    };
    assert_says(&predict("1,red,-1\n2,blue,-1\n", &[]).completed().stderr, &["without `target`"]);
    let rows = json_lines(lab.path("rows.jsonl"));
    assert!(rows.len() == 2 && rows[1].get("target").is_none() && rows[1]["prediction"].is_i64());

    predict("1,green,0\n", &[]).refused(&["`green`", "unknown_category"]);
    let forgiven = predict("1,green,0\n", &["--set", "data.unknown_category=missing"]).completed();
    assert_says(&forgiven.stderr, &["counts as missing: `green`"]);
}
