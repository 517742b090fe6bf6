//! What `export` writes and refuses. `tests/python/test_export.py` compares `model.py` with `predict`.

use std::fs;
use std::os::unix::fs::symlink;

use orchestrator_tests::{
    Finished, Lab, Stored, block, json_lines, plugin, read_tensors, repository, succeed,
    write_tensors,
};
use serde_json::{Value, json};

use crate::spine::support::{names_in, read_json};

#[track_caller]
fn run(lab: &Lab, line: &str) -> Finished {
    lab.run(&Vec::from_iter(line.split_whitespace()))
}

/// With a run of the first release in `run`, and its data in `data.csv`.
fn first_release() -> Lab {
    let lab = Lab::new();
    succeed(lab.program("cp").arg("-rT").arg(repository().join("tests/fixtures/run-1")).arg("."));
    lab
}

#[test]
fn a_run_of_the_first_release_gives_its_tested_weights_without_its_data() {
    let lab = first_release();
    fs::remove_file(lab.path("data.csv")).unwrap();
    let exported = run(&lab, "export run --output a/b").completed().json;
    assert_eq!(exported["files"], json!(["model.py", "model.safetensors", "preprocessing.json"]));
    assert_eq!(names_in(lab.path("a")), ["b"]);
    let settings = read_json(lab.path("a/b/preprocessing.json"));
    let keys = ["items", "classes", "columns"].map(|key| &settings[key]);
    assert_eq!(json!(keys), json!(["rows", ["0", "1"], ["a", "b"]]));
    let page = orchestrator_tests::Page::read("docs/outputs.md").prose;
    let (_, reference) = page.split_once("### preprocessing.json").unwrap();
    for key in settings.as_object().unwrap().keys() {
        assert!(reference.contains(&format!("`{key}`")), "{key}");
    }

    let result = read_json(lab.path("run/result.json"));
    let name_of = |which: &str| result["checkpoints"][which].as_str().unwrap().rsplit('/').next();
    let averaged = |which| format!("run/checkpoints/{}/ema.safetensors", name_of(which).unwrap());
    let values = |file: &str| read_tensors(lab.path(file))["layers.1.weight"].values();
    assert_eq!(values("a/b/model.safetensors"), values(&averaged("best")));
    let plain = "run/checkpoints/step-00000003/model.safetensors";
    fs::create_dir(lab.path("empty")).unwrap();
    symlink("empty", lab.path("link")).unwrap();
    run(&lab, &format!("export run --output link --checkpoint {plain}")).completed();
    assert_eq!(values("empty/model.safetensors"), values(plain));
    assert_eq!(names_in(lab.path("empty")), names_in(lab.path("a/b")));
}

#[test]
fn a_refusal_writes_nothing_and_replaces_nothing() {
    let lab = first_release();
    lab.write("mine/model.py", "mine");
    symlink("nowhere", lab.path("dangling")).unwrap();
    let mut weights = read_tensors(lab.path("run/checkpoints/step-00000003/model.safetensors"));
    weights.insert("layers.0.bias".into(), Stored::f32(&[1], &[0.0]));
    write_tensors(lab.path("other.safetensors"), &weights);
    let before = names_in(lab.path(""));
    for (arguments, words) in [
        ("run --output mine", &["already holds", "model.py"][..]),
        ("run --output run", &["new or empty"]),
        ("run --output data.csv", &["not a folder"]),
        ("run --output dangling", &["not a folder"]),
        ("run --output data.csv/within", &["data.csv"]),
        ("mine --output new", &["holds no run"]),
        ("run --output new --checkpoint nowhere", &["nowhere", "step-00000003"]),
        ("run --output new --checkpoint data.csv", &["data.csv", "safetensors"]),
        ("run --output new --checkpoint other.safetensors", &["`layers.0.bias`", "[1]", "[3]"]),
    ] {
        run(&lab, &format!("export {arguments}")).refused(words);
    }
    assert_eq!((names_in(lab.path("")), &*lab.read("mine/model.py")), (before, "mine"));
}

#[test]
fn a_native_plugin_gets_all_but_the_code() {
    let lab = Lab::new();
    let model = format!("model = {{ plugin = {:?}, has_loss = true }}", plugin("test-gather"));
    lab.write("train.csv", "x,kind\n1,=cat\n3,01\n");
    let data = "data.train = { path = 'train.csv', target = 'kind', normalize = 'standard' }";
    lab.write("e.toml", format!("{model}\n{data}\nlaunch.threads = 1"));
    run(&lab, "run e.toml --run-dir run").completed();
    let exported = run(&lab, "export run --output out --quiet").completed();
    assert!(exported.stderr.contains("native plugin"), "{}", exported.stderr);
    assert_eq!(names_in(lab.path("out")), ["model.safetensors", "preprocessing.json"]);
    let settings = read_json(lab.path("out/preprocessing.json"));
    let keys = ["classes", "mean", "std"].map(|key| &settings[key]);
    assert_eq!(json!(keys), json!([["01", "=cat"], [2.0], [1.0]]));
}

#[test]
#[ignore = "needs PyTorch; make test-system"]
fn the_manuals_script_names_the_classes_that_predict_does() {
    let lab = first_release();
    fs::copy(lab.path("data.csv"), lab.path("new.csv")).unwrap();
    symlink("run", lab.path("RUN_DIR")).unwrap();
    succeed(&mut lab.shell(&block("docs/outputs.md", "orchestrator export")));
    lab.write("script.py", block("docs/outputs.md", "DictReader"));
    let printed = succeed(&mut lab.shell("python script.py")).replace('\'', "");
    run(&lab, "predict run --data new.csv --output p.jsonl").completed();
    let rows = json_lines(lab.path("p.jsonl"));
    let expected = Value::from_iter(rows.iter().map(|row| row["prediction"].clone()));
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), expected);
}
