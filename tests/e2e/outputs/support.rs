use std::path::PathBuf;

pub use orchestrator_tests::{Finished, Lab, json_lines, largest_difference};
use orchestrator_tests::{Stored, plugin, repository, write_tensors};
pub use serde_json::{Value, json};

/// Leaves the weights as they start, so that outputs can be worked out by hand.
pub const FROZEN: &str = "optimizers.sgd.lr = 0\n";

/// Writes `NAME.toml`, in which `$GATHER` is the library of test plugins.
pub fn experiment(lab: &Lab, name: &str, text: &str) {
    let text = text.replace("$GATHER", &format!("{:?}", plugin("test-gather")));
    lab.write(&format!("{name}.toml"), format!("launch.threads = 1\n{text}"));
}

/// A command whose arguments have no spaces.
#[track_caller]
pub fn run(lab: &Lab, line: &str) -> Finished {
    lab.run(&Vec::from_iter(line.split_whitespace()))
}

/// The line that makes `samples` a split of the dataset plugin.
pub fn split(name: &str, samples: impl IntoIterator<Item = Value>) -> String {
    let samples = toml::Value::try_from(Vec::from_iter(samples)).unwrap();
    format!("data.{name} = {{ plugin = $GATHER, samples = {samples} }}\n")
}

/// The samples that the `dump` handler got in `phase`, one list each time.
pub fn gathered(run: &Finished, phase: &str) -> Vec<Vec<Value>> {
    let lines = json_lines(run.run_dir().join("gathered.jsonl")).into_iter();
    let lines = lines.filter(|line| line["phase"] == phase);
    lines.map(|line| line["samples"].as_array().unwrap().clone()).collect()
}

pub fn column(rows: &[Value], name: &str) -> Vec<Value> {
    rows.iter().map(|row| row[name].clone()).collect()
}

pub fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64) {
    assert!(
        (value - expected).abs() <= 1e-5 * expected.abs().max(1.0),
        "{value} is not {expected}"
    );
}

/// A file that Python's libraries wrote.
pub fn fixture(name: &str) -> PathBuf {
    repository().join("orchestrator/data/tests/fixtures").join(name)
}

pub fn npy(dtype: &str, shape: &[usize], bytes: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape})}}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), bytes].concat()
}

/// The lines for a linear model whose outputs are its `size` inputs.
pub fn identity(lab: &Lab, size: usize) -> &'static str {
    let eye = Vec::from_iter((0..size * size).map(|at| f32::from(at % (size + 1) == 0)));
    let tensors = [
        ("layers.0.weight".to_owned(), Stored::f32(&[size, size], &eye)),
        ("layers.0.bias".to_owned(), Stored::f32(&[size], &vec![0.0; size])),
    ];
    write_tensors(lab.path("identity.safetensors"), &tensors.into());
    "model = { type = 'mlp', hidden = [], weights = 'identity.safetensors' }\n"
}

/// Scattered whole numbers below `end`, the same in every run.
pub fn scattered(end: u64) -> impl FnMut() -> u64 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % end
    }
}

/// Cross-entropy of two logits.
pub fn two_class_loss(right: f64, wrong: f64) -> f64 {
    (wrong - right).exp().ln_1p()
}
