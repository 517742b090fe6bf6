//! The result and the run's folder.

use std::fs;

use orchestrator_tests::Lab;
use serde_json::json;

use super::support::{keys, names_in, read_json, run, run_file, tiny};

#[test]
fn a_completed_run_prints_and_leaves_what_scripts_rely_on() {
    let lab = tiny();
    let valid = "data.valid={ fraction = 0.25 }";
    lab.write("train.csv", format!("a,b,label\n{}", "1,0,0\n0,1,1\n".repeat(4)));
    let run = run(&lab, 2, &[valid, "training.log_every=2"]).completed();
    let (folder, result) = (run.run_dir(), &run.json);
    assert_eq!(folder.parent().unwrap(), lab.path("runs/tiny").canonicalize().unwrap());
    let last = folder.join("checkpoints/step-00000006");
    let expected = json!({
        "schema": 1, "status": "completed", "stop_reason": "epochs", "run_dir": folder,
        "world_size": 2, "epochs": 2, "steps": 6, "restarts": 0,
        "metrics": result["metrics"],
        "objective": { "metric": "valid.loss", "goal": "min", "value": run.metric("valid", "loss") },
        "checkpoints": { "last": last, "best": last },
        "timing": result["timing"],
        "failure": null,
    });
    assert_eq!(*result, expected);
    for split in ["train", "valid", "test"] {
        assert_eq!(keys(&result["metrics"][split]), ["accuracy", "cross_entropy", "loss"]);
    }
    let [total, train] = ["total_s", "train_s"].map(|key| result["timing"][key].as_f64().unwrap());
    assert!(0.0 < train && train < total);

    for file in ["experiment.toml", "logs/rank-0.log", "logs/rank-1.log"] {
        assert!(folder.join(file).is_file(), "{file}");
    }
    assert_eq!(read_json(folder.join("result.json")), *result);
    assert_eq!(read_json(folder.join("splits.json"))["valid"].as_array().unwrap().len(), 2);
    assert_eq!(names_in(&last), ["model.safetensors", "optimizer.safetensors", "state.json"]);
    let records = run.records();
    let place = |line: &serde_json::Value| {
        json!([line["phase"], line["scope"], line["epoch"], line["step"]])
    };
    let places = json!([
        ["train", "step", 1, 2],
        ["train", "epoch", 1, 3],
        ["valid", "epoch", 1, 3],
        ["train", "step", 2, 4],
        ["train", "step", 2, 6],
        ["train", "epoch", 2, 6],
        ["valid", "epoch", 2, 6],
        ["test", "epoch", 2, 6],
    ]);
    assert_eq!(records.iter().map(place).collect::<serde_json::Value>(), places);
    assert_eq!(records[7]["metrics"], result["metrics"]["test"]);
    assert!(run.stderr.lines().any(|line| line.contains("epoch 2") && line.contains("valid")));
}

#[test]
fn a_model_and_a_train_split_are_enough() {
    let lab = tiny();
    lab.write(
        "least.toml",
        "model.type = 'mlp'\ndata = { target = 'label', train.path = 'train.csv' }",
    );
    let run = lab.run(&["run", "least.toml", "--quiet"]).completed();
    assert_eq!(keys(&run.json["metrics"]), ["train"]);
    assert_eq!(run.json["objective"]["metric"], "train.loss");
    assert_eq!((&run.json["world_size"], &run.json["epochs"]), (&json!(1), &json!(1)));
    assert_eq!(run.stderr, "");
}

#[test]
fn either_evaluation_split_may_be_absent() {
    let lab = tiny();
    for (split, expected) in [("valid", ["train", "valid"]), ("test", ["test", "train"])] {
        let data = format!(
            "data={{ target = 'label', train.path = 'train.csv', {split}.path = '{split}.csv' }}"
        );
        let run = run(&lab, 1, &[&data, "training.max_steps=3"]).completed();
        assert_eq!(keys(&run.json["metrics"]), expected);
        assert_eq!(
            (&run.json["stop_reason"], &run.json["steps"]),
            (&json!("max_steps"), &json!(3))
        );
    }
}

#[test]
fn a_folder_that_holds_a_run_or_a_users_file_is_left_alone() {
    let lab = tiny();
    let command = ["run", "tiny.toml", "--run-dir", "out"];
    let first = lab.run(&command).completed();
    lab.run(&command).refused(&["already holds a run", "--resume"]);
    assert_eq!(read_json(lab.path("out/result.json")), first.json);

    fs::copy(lab.path("tiny.toml"), lab.path("experiment.toml")).unwrap();
    lab.run(&["run", "experiment.toml", "--run-dir", "."]).refused(&["overwrite"]);
    assert_eq!(lab.read("experiment.toml"), lab.read("tiny.toml"));
}

#[test]
fn idx_files_train_alike_plain_and_compressed() {
    let lab = Lab::new();
    let pixels = [[255, 0, 0, 0], [0, 0, 0, 255]].concat().repeat(2);
    lab.write("images", [&[0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 2][..], &pixels].concat());
    lab.write("labels", [0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 0, 1]);
    assert!(lab.program("gzip").args(["-k", "images", "labels"]).status().unwrap().success());
    lab.write("idx.toml", "model.type = 'mlp'\ntraining.epochs = 5\nmetrics.accuracy = {}");
    let [plain, compressed] = ["", ".gz"].map(|end| {
        let train = format!("data.train={{ path = 'images{end}', labels = 'labels{end}' }}");
        run_file(&lab, "idx.toml", 1, &[&train, "optimizers.adam.lr=0.01"]).completed()
    });
    assert_eq!(plain.metric("train", "accuracy"), 1.0);
    assert_eq!(plain.weights(), compressed.weights());
}
