//! `--set`, `[variables]`, `--quick`, `check` and `evaluate`.

use std::fs;

use orchestrator_tests::{Lab, read_tensors};
use serde_json::json;

use super::support::{
    TINY, assert_near, handler, keys, names_in, read_json, recorded, run, run_file, tiny,
    with_settings, witnessed,
};

#[test]
fn overrides_win_reach_plugins_and_are_written_down() {
    let lab = tiny();
    lab.write("tiny.toml", format!("{TINY}[variables]\nalpha = 0.3\nnested.names = ['x', 'y']\n"));
    let settings = [
        &handler("witness", ""),
        "variables.alpha=0.7",
        "name=bare-word",
        "model.hidden=[5.0]",
        "training.epochs=9",
        "training.epochs=3.0",
        "seed=11",
    ];
    let run = run(&lab, 1, &settings).completed();
    let seen = witnessed(&run, 0);
    assert_eq!([&seen["alpha"], &seen["nested"]], [&json!(0.7), &json!({ "names": ["x", "y"] })]);
    assert_eq!([&seen["seed"], &seen["total_steps"], &run.json["steps"]], [11, 6, 6]);
    assert_eq!(run.weights()["layers.0.weight"].shape, [5, 2]);
    assert!(run.run_dir().parent().unwrap().ends_with("runs/bare-word"));

    let resolved: toml::Table = lab.read(run.run_dir().join("experiment.toml")).parse().unwrap();
    assert_eq!(resolved["training"]["epochs"].as_integer(), Some(3));
    assert_eq!(resolved["training"]["log_every"].as_integer(), Some(50));
    assert_eq!(resolved["variables"]["alpha"].as_float(), Some(0.7));
}

#[test]
fn a_variable_of_the_wrong_type_is_named() {
    run(&tiny(), 1, &[&handler("witness", ""), "variables.alpha=high"])
        .refused(&["variables.alpha", "high"]);
}

#[test]
fn paths_are_relative_to_the_file_and_those_of_the_command_line_to_the_working_folder() {
    let lab = tiny();
    lab.write("my folder/é.toml", TINY);
    fs::rename(lab.path("train.csv"), lab.path("my folder/train.csv")).unwrap();
    let settings = ["data.valid.path=valid.csv", "data.test.path=test.csv"];
    let run = run_file(&lab, "my folder/é.toml", 1, &settings).completed();
    assert!(run.run_dir().parent().unwrap().ends_with("runs/é"));
}

#[test]
fn quick_does_two_batches_of_every_phase_but_a_later_evaluation_does_all() {
    let (lab, digits) = (Lab::new(), Lab::example("digits/experiment.toml"));
    let recorder = handler("recorder", "on = [{ event = 'batch_end' }]");
    let run = lab.run(&with_settings(&["run", &digits, "--quick"], &[&recorder])).completed();
    let lines = recorded(&run, "recorder", 0);
    let phases: Vec<_> = lines.iter().map(|line| &line["phase"]).collect();
    assert_eq!(phases, ["train", "train", "valid", "valid", "test", "test"]);

    let whole = lab.run(&["evaluate", run.run_dir().to_str().unwrap()]).completed();
    assert_eq!(recorded(&whole, "recorder", 0).len(), 6, "all 360 samples, in batches of 64");
}

#[test]
fn check_prints_the_plan_and_leaves_nothing_behind() {
    let lab = Lab::new();
    let check = lab.run(&["check", &Lab::example("digits/experiment.toml")]).completed();
    let plan = &check.json["plan"];
    assert_eq!(plan["splits"], json!({ "train": 1293, "valid": 144, "test": 360 }));
    assert_eq!(
        [&plan["steps_per_epoch"], &plan["total_steps"], &check.json["steps"]],
        [21, 630, 0]
    );
    let count = 64 * 128 + 128 + 128 * 10 + 10;
    for words in ["layers.0.weight", "layers.1.bias", &format!("{count} parameters")] {
        assert!(check.stderr.contains(words), "{}", check.stderr);
    }
    assert_eq!(names_in(lab.path("")), ["tmp"]);
    assert!(names_in(lab.path("tmp")).is_empty());
}

#[test]
fn check_gives_no_length_for_a_run_that_only_the_clock_ends() {
    let lab = Lab::new();
    lab.write("train.csv", "a,label\n0,0\n1,1\n");
    let experiment = r#"
        model = { type = "mlp", hidden = [2] }
        data = { target = "label", train.path = "train.csv" }
        training.max_time = "1m"
        losses.cross_entropy = {}
    "#;
    lab.write("experiment.toml", experiment);
    let check = lab.run(&["check", "experiment.toml"]).completed();
    assert_eq!(check.json["plan"].get("total_steps"), Some(&json!(null)));
}

#[test]
fn evaluate_repeats_a_runs_scores_and_leaves_the_run_alone() {
    let lab = tiny();
    // The labels oppose train's, so the first epoch is the best.
    lab.write("valid.csv", "a,b,label\n2,-1,1\n-1,3,0\n");
    let run = lab.run(&["run", "tiny.toml", "--run-dir", "out"]).completed();
    assert_ne!(run.checkpoint("best"), run.checkpoint("last"));
    let contents = || {
        let files = ["result.json", "metrics.jsonl", "experiment.toml"];
        (files.map(|file| lab.read(format!("out/{file}"))), names_in(lab.path("out/checkpoints")))
    };
    let (before, weights) = (contents(), run.weights());
    let evaluate = |arguments: &[&str]| lab.run(&[&["evaluate"], arguments].concat());

    let test = evaluate(&["out"]).completed();
    assert_eq!(test.json["metrics"], json!({ "test": run.json["metrics"]["test"] }));
    let best = evaluate(&["out", "--split", "valid", "--processes", "2"]).completed();
    assert_eq!(keys(&best.json["metrics"]), ["valid"]);
    assert_near(best.metric("valid", "loss"), run.metric("valid", "loss"));

    let logged = run.records().into_iter().rfind(|line| line["phase"] == "valid").unwrap();
    let last = run.checkpoint("last").display().to_string();
    let file = format!("{last}/model.safetensors");
    for [subject, checkpoint] in [["out", "last"], ["tiny.toml", &last], ["tiny.toml", &file]] {
        let again = evaluate(&[subject, "--split", "valid", "--checkpoint", checkpoint]);
        assert_eq!(again.completed().json["metrics"]["valid"], logged["metrics"]);
    }
    evaluate(&["out", "--split", "vaild"]).refused(&["did you mean `valid`"]);
    evaluate(&["out", "--checkpoint", "nowhere"]).refused(&["nowhere"]);
    evaluate(&["tmp"]).refused(&["holds no run"]);

    assert_eq!(contents(), before);
    assert_eq!(read_tensors(file), weights);
    assert_eq!(read_json(lab.path("out/result.json")), run.json);
}
