//! A tiny experiment that tests change with `--set`.

use std::fs;
use std::path::Path;

use orchestrator_tests::{Finished, Lab, json_lines, plugin, repository};
use serde_json::Value;

/// Two epochs of two steps, with two samples to validate and two to test.
pub const TINY: &str = r#"[model]
type = "mlp"
hidden = [3]

[data]
target = "label"
train = { path = "train.csv" }
valid = { path = "valid.csv" }
test = { path = "test.csv" }

[training]
epochs = 2
batch_size = 2
shuffle = false

[losses.cross_entropy]
[metrics.accuracy]

[optimizers.sgd]
lr = 0.1
"#;

pub fn tiny() -> Lab {
    let lab = Lab::new();
    lab.write("tiny.toml", TINY);
    lab.write("train.csv", "a,b,label\n1,0,0\n0,1,1\n2,-1,0\n-1,3,1\n");
    lab.write("valid.csv", "a,b,label\n3,1,0\n1,2,1\n");
    lab.write("test.csv", "a,b,label\n2,0,0\n0,2,1\n");
    lab
}

pub fn with_settings<'a>(command: &[&'a str], settings: &[&'a str]) -> Vec<&'a str> {
    command.iter().copied().chain(settings.iter().flat_map(|each| ["--set", each])).collect()
}

#[track_caller]
pub fn run_file(lab: &Lab, file: &str, processes: u32, settings: &[&str]) -> Finished {
    lab.run(&with_settings(&["run", file, "--processes", &processes.to_string()], settings))
}

#[track_caller]
pub fn run(lab: &Lab, processes: u32, settings: &[&str]) -> Finished {
    run_file(lab, "tiny.toml", processes, settings)
}

/// The setting that makes `table` the test plugin `kind`, with `keys` as in an inline table.
pub fn probe(table: &str, kind: &str, keys: &str) -> String {
    format!("{table}={{ plugin = {:?}, type = {kind:?}, {keys} }}", plugin("test-probe"))
}

/// The handler `[handlers.KIND]`.
pub fn handler(kind: &str, keys: &str) -> String {
    probe(&format!("handlers.{kind}"), kind, keys)
}

/// What the recorder in `[handlers.TABLE]` got.
pub fn recorded(run: &Finished, table: &str, rank: u32) -> Vec<Value> {
    json_lines(run.run_dir().join(format!("{table}-{rank}.jsonl")))
}

#[track_caller]
pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[track_caller]
pub fn witnessed(run: &Finished, rank: u32) -> Value {
    read_json(run.run_dir().join(format!("witness-{rank}.json")))
}

#[track_caller]
pub fn log_of(run: &Finished, rank: u32) -> String {
    fs::read_to_string(run.run_dir().join(format!("logs/rank-{rank}.log"))).unwrap()
}

/// Sorted.
#[track_caller]
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

#[track_caller]
pub fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

/// Builds a file of `tests/plugins/c` as the library `name` in the lab.
#[track_caller]
pub fn compile(lab: &Lab, source: &str, name: &str, flags: &[&str]) {
    let mut cc = lab.program("cc");
    cc.args(["-shared", "-fPIC", "-o", name]).args(flags);
    assert!(cc.arg(repository().join("tests/plugins/c").join(source)).status().unwrap().success());
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
}
