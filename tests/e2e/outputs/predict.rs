use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use orchestrator_tests::read_tensors;

use super::support::*;

/// A run whose logits for `=cat` and `dog` are the columns `a` and `b`.
fn pets(lab: &Lab) {
    lab.write("train.csv", "name,a,b,kind\nx,2,0,=cat\n@y,0,1,=cat\n-3,0.1,4,dog\n");
    let data = "data.train = { path = 'train.csv', target = 'kind', id = 'name' }
        metrics.accuracy = {}
        handlers.hard_examples = {}";
    experiment(lab, "e", &format!("{}{FROZEN}{data}", identity(lab, 2)));
    run(lab, "run e.toml --run-dir run").completed();
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => contents(&path).into_iter().chain([(path, Vec::new())]).collect(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn every_format_has_the_rows_and_the_run_is_left_alone() {
    let lab = Lab::new();
    pets(&lab);
    let before = contents(&lab.path("run"));
    let finished = run(&lab, "predict run --split train --output out/p.jsonl").completed();
    assert_eq!(
        (&finished.json["rows"], &finished.json["output"]),
        (&json!(3), &json!(lab.path("out/p.jsonl")))
    );
    let rows = json_lines(lab.path("out/p.jsonl"));
    assert_eq!(column(&rows, "id"), ["x", "@y", "-3"]);
    assert_eq!(column(&rows, "output"), [json!([2.0, 0.0]), json!([0.0, 1.0]), json!([0.1, 4.0])]);
    assert_eq!(column(&rows, "prediction"), ["=cat", "dog", "dog"]);
    assert_eq!(column(&rows, "target"), ["=cat", "=cat", "dog"]);
    for (row, (right, wrong)) in rows.iter().zip([(2.0, 0.0), (0.0, 1.0), (4.0, 0.1)]) {
        assert_near(row["loss"].as_f64().unwrap(), two_class_loss(right, wrong));
    }

    run(&lab, "predict run --split train --output out/p.csv").completed();
    let mut reader = csv::Reader::from_path(lab.path("out/p.csv")).unwrap();
    assert_eq!(
        reader.headers().unwrap(),
        vec!["id", "output[0]", "output[1]", "prediction", "target", "loss"]
    );
    let lines = Vec::from_iter(
        reader.records().map(|line| Vec::from_iter(line.unwrap().iter().take(5)).join(" ")),
    );
    assert_eq!(lines, ["x 2.0 0.0 '=cat '=cat", "'@y 0.0 1.0 dog '=cat", "-3 0.1 4.0 dog dog"]);

    run(&lab, "predict run --split train --output out/p.safetensors").completed();
    let tensors = read_tensors(lab.path("out/p.safetensors"));
    assert_eq!(tensors["prediction"].values(), [0.0, 1.0, 1.0]);
    assert_eq!(tensors["id"].bytes, b"x\0@y-3");
    let bytes = fs::read(lab.path("out/p.safetensors")).unwrap();
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    assert_eq!(header.metadata().as_ref().unwrap()["classes"], r#"["=cat","dog"]"#);

    assert_eq!(contents(&lab.path("run")), before);
    assert_eq!(contents(&lab.path("out")).len(), 3);
}

#[test]
fn new_data_needs_neither_targets_nor_ids_nor_the_training_file() {
    let lab = Lab::new();
    pets(&lab);
    fs::remove_file(lab.path("train.csv")).unwrap();
    lab.write("bare.csv", "B;A\n1,5;3\n2;0\n");
    run(&lab, "predict run --data bare.csv --output p.jsonl --processes 3").completed();
    let expected = [
        json!({ "id": 0, "output": [3.0, 1.5], "prediction": "=cat" }),
        json!({ "id": 1, "output": [0.0, 2.0], "prediction": "dog" }),
    ];
    assert_eq!(json_lines(lab.path("p.jsonl")), expected);

    let names = ["=1+1", "+A1", "-A1", " @SUM(A1)", "\t=1", "＝1", "a;=1", "a\"\n=1"];
    let lines =
        names.map(|name| format!("{}\n", json!({ "name": name, "a": 1, "b": 1, "kind": "dog" })));
    lab.write("named.jsonl", lines.concat());
    run(&lab, "predict run --data named.jsonl --output p.csv").completed();
    let lines: Vec<_> =
        csv::Reader::from_path(lab.path("p.csv")).unwrap().records().flatten().collect();
    let ids = Vec::from_iter(lines.iter().map(|line| line[0].replace([' ', '\t'], "")));
    assert_eq!(ids, ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "'=1", "'＝1", "a;=1", "a\"\n=1"]);
    assert!(lab.read("p.csv").contains("\"a;=1\""));
    assert_near(lines[0][5].parse().unwrap(), 2f64.ln());
}

#[test]
fn a_refusal_leaves_every_file_as_it_was() {
    let lab = Lab::new();
    pets(&lab);
    lab.write("p.jsonl", "earlier\n");
    lab.write("bad.csv", "a,b\n1,2\n1,oops\n");
    std::os::unix::fs::symlink("run/metrics.jsonl", lab.path("link.jsonl")).unwrap();
    let before = contents(&lab.path(""));
    for (arguments, words) in [
        ("--data bad.csv --output p.jsonl", &["bad.csv", "row 3", "`b`"][..]),
        ("--split trian --output p.jsonl", &["trian", "`train`"]),
        ("--split train --output p.txt", &[".jsonl, .csv or .safetensors"]),
        ("--split train --output p.jsonl --checkpoint nowhere", &["nowhere"]),
        ("--split train --data bad.csv --output p.jsonl", &["--split", "--data"]),
        ("--data bad.csv --output bad.csv", &["the run needs"]),
        ("--split train --output ./train.csv", &["the run needs"]),
        ("--split train --output run/media.jsonl", &["the run needs"]),
        ("--split train --output run/hard_examples.jsonl", &["the run needs"]),
        ("--split train --output link.jsonl", &["the run needs"]),
        (
            "--split train --output run/checkpoints/step-00000001/model.safetensors",
            &["the run needs"],
        ),
    ] {
        run(&lab, &format!("predict run {arguments}")).refused(words);
    }
    assert_eq!(contents(&lab.path("")), before);
}

#[test]
fn a_failure_half_way_keeps_the_earlier_output() {
    let lab = Lab::new();
    let samples = [json!([1]), json!([2]), json!("text")].map(|input| json!({ "input": input }));
    let data = split("train", [samples[0].clone()]) + &split("new", samples);
    experiment(
        &lab,
        "e",
        &format!(
            "model = {{ plugin = $GATHER, has_loss = true }}\ntraining.batch_size = 1\n{data}"
        ),
    );
    run(&lab, "run e.toml --run-dir run").completed();
    lab.write("out/p.csv", "earlier\n");
    let failed = run(&lab, "predict run --split new --output out/p.csv").with_code(1);
    assert_eq!(
        (&failed.json["failure"]["sample_ids"], &failed.json["output"]),
        (&json!([2]), &Value::Null)
    );
    assert_eq!(Vec::from_iter(contents(&lab.path("out")).into_values()), [b"earlier\n"]);
}

#[test]
fn regression_is_in_the_users_units_and_follows_the_checkpoint() {
    let lab = Lab::new();
    // The targets have mean 200 and deviation 100, so the model starts out right on valid.
    lab.write("train.csv", "x,y\n-2,100\n2,300\n");
    lab.write("valid.csv", "x,y\n1,300\n");
    let rest = "data = { target = 'y', normalize_target = true, train.path = 'train.csv', \
                valid.path = 'valid.csv' }
        losses.mse = {}
        optimizers.sgd.lr = 0.0625
        training.epochs = 2";
    experiment(&lab, "e", &format!("{}{rest}", identity(&lab, 1)));
    run(&lab, "run e.toml --run-dir run").completed();
    // The gradient is 8w − 4, so the weight goes from 1 to 0.75 and then 0.625.
    for (which, weight) in [
        ("", 0.75),
        ("--checkpoint last", 0.625),
        ("--checkpoint run/checkpoints/step-00000001", 0.75),
        ("--checkpoint run/checkpoints/step-00000002/model.safetensors", 0.625),
    ] {
        run(&lab, &format!("predict run --split valid --output p.jsonl {which}")).completed();
        let (value, loss) = (200.0 + 100.0 * weight, (1.0 - weight) * (1.0 - weight));
        let expected = json!({ "id": 0, "output": [value], "prediction": value, "target": 300.0, "loss": loss });
        assert_eq!(json_lines(lab.path("p.jsonl")), [expected]);
    }
}

#[test]
fn labels_and_numbered_classes_are_predicted_as_the_data_has_them() {
    let lab = Lab::new();
    lab.write("train.csv", "a,b,p,q,n\n1,-1,1,1,10\n-1,2,0,1,-5\n");
    let data = "data = { features = ['a', 'b'], train.path = 'train.csv' }";
    experiment(&lab, "e", &format!("{}{FROZEN}{data}", identity(&lab, 2)));
    for (name, settings, expected) in [
        (
            "labels",
            "data.target=['p','q'] --set data.task=multilabel",
            [json!([1, 0]), json!([0, 1])],
        ),
        ("classes", "data.target=n", [json!(-5), json!(10)]),
    ] {
        run(&lab, &format!("run e.toml --run-dir {name} --set {settings}")).completed();
        run(&lab, &format!("predict {name} --split train --output p.jsonl")).completed();
        assert_eq!(column(&json_lines(lab.path("p.jsonl")), "prediction"), expected);
    }
}

#[test]
fn what_predictions_lack_is_a_warning_and_classes_keep_their_zeros() {
    let lab = Lab::new();
    lab.write("train.csv", "a,b,kind\n2,0,01\n0,1,02\n");
    let data = "data = { target = 'kind', missing = 'drop', train.path = 'train.csv' }";
    experiment(&lab, "e", &format!("{}{FROZEN}{data}", identity(&lab, 2)));
    run(&lab, "run e.toml --run-dir run").completed();
    lab.write("new.csv", "a,b,kind\n1,0,01\n,1,02\n0,3,\n");
    let line = "predict run --data new.csv --output p.jsonl --quiet --processes 2";
    let stderr = run(&lab, line).completed().stderr;
    let expected = [
        json!({ "id": 0, "output": [1.0, 0.0], "prediction": "01" }),
        json!({ "id": 2, "output": [0.0, 3.0], "prediction": "02" }),
    ];
    assert_eq!(json_lines(lab.path("p.jsonl")), expected);
    for warning in ["dropped 1 of 3 rows", "1 of 2 rows have no target, the first being row 4"] {
        assert_eq!(stderr.matches(warning).count(), 1, "{stderr}");
    }
}

fn logistic(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

#[test]
fn probabilities_go_by_class_name_in_every_format() {
    let lab = Lab::new();
    pets(&lab);
    for format in ["jsonl", "csv", "safetensors"] {
        run(&lab, &format!("predict run --split train --probabilities --output p.{format}"))
            .completed();
    }
    let lines: Vec<_> = csv::Reader::from_path(lab.path("p.csv")).unwrap().deserialize().collect();
    let lines: Vec<BTreeMap<String, String>> = lines.into_iter().flatten().collect();
    let tensor = read_tensors(lab.path("p.safetensors"))["probabilities"].values();
    let rows = json_lines(lab.path("p.jsonl"));
    for (row, lead) in [2.0, -1.0, -3.9].into_iter().enumerate() {
        for (class, (name, lead)) in [("=cat", lead), ("dog", -lead)].into_iter().enumerate() {
            let cell = &lines[row][&format!("probabilities.{name}")];
            assert_near(rows[row]["probabilities"][name].as_f64().unwrap(), logistic(lead));
            assert_near(cell.parse().unwrap(), logistic(lead));
            assert_near(tensor[2 * row + class], logistic(lead));
        }
    }
}

#[test]
fn labels_have_probabilities_of_their_own_and_a_regression_has_none() {
    let lab = Lab::new();
    lab.write("train.csv", "a,b,q,p\n0.25,0.5,1,1\n0.5,0.5,0,1\n");
    let data = "data = { target = ['q', 'p'], train.path = 'train.csv' }";
    experiment(&lab, "e", &format!("{}{FROZEN}{data}", identity(&lab, 2)));
    let predict = |loss: &str| {
        run(&lab, &format!("run e.toml --run-dir {loss} --set losses.{loss}={{}}")).completed();
        run(&lab, &format!("predict {loss} --split train --probabilities --output {loss}.jsonl"))
    };
    predict("bce_with_logits").completed();
    let first = &json_lines(lab.path("bce_with_logits.jsonl"))[0]["probabilities"];
    assert_near(first["q"].as_f64().unwrap(), logistic(0.25));
    assert_near(first["p"].as_f64().unwrap(), logistic(0.5));
    predict("mse").refused(&["--probabilities", "regression"]);
    assert!(!lab.path("mse.jsonl").exists());
}
