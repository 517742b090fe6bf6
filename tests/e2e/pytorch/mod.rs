//! Modules exported from PyTorch. `reference.py` makes them, and the numbers to expect of them.

mod modules;
mod python;
mod refusals;
mod system;
mod weights;

use std::fs;

use orchestrator_tests::{Finished, Lab, largest_difference, read_tensors, repository};

pub fn fixture(name: &str) -> String {
    repository().join("tests/e2e/pytorch/fixtures").join(name).display().to_string()
}

/// What `reference.py` does: one epoch of four steps, the last with 15 samples.
fn lab(module: &str, model_keys: &str) -> Lab {
    let lab = Lab::new();
    let (train, test) = (Lab::example("digits/train.csv"), Lab::example("digits/test.csv"));
    let experiment = format!(
        r#"training = {{ batch_size = 32, shuffle = false }}
losses.cross_entropy = {{}}
optimizers.sgd = {{ lr = 0.1, momentum = 0.9 }}

[data]
target = "label"
id = "name"
train = {{ path = {train:?}, limit = 111 }}
test = {{ path = {test:?}, limit = 32 }}

[model]
type = "torchscript"
path = "module.pt"
{model_keys}
"#
    );
    // Not in the working folder, since a path in the file is relative to the file.
    lab.write("project/experiment.toml", experiment);
    lab.write("project/module.pt", fs::read(fixture(module)).unwrap());
    lab
}

#[track_caller]
fn command(lab: &Lab, name: &str, settings: &[&str]) -> Finished {
    let mut arguments = vec![name, "project/experiment.toml"];
    arguments.extend(settings.iter().flat_map(|each| ["--set", each]));
    lab.run(&arguments)
}

#[track_caller]
fn assert_test_loss(run: &Finished, reference: &str, tolerance: f64) {
    let losses = fs::read(fixture("test-losses.json")).unwrap();
    let losses: serde_json::Value = serde_json::from_slice(&losses).unwrap();
    let (found, expected) = (run.metric("test", "loss"), losses[reference].as_f64().unwrap());
    assert!((found - expected).abs() < tolerance, "{found} is not {expected}");
}

/// The checkpoint has the names, shapes and values of PyTorch's `state_dict`.
#[track_caller]
fn assert_matches(run: &Finished, reference: &str, tolerance: f64) {
    let expected = read_tensors(fixture(&format!("{reference}.safetensors")));
    let difference = largest_difference(&run.weights(), &expected);
    assert!(difference < tolerance, "the weights differ by {difference}");
    assert_test_loss(run, reference, tolerance);
}

const TIED: &str = r#"inputs = { label = "target" }
outputs = { output = "logits", pull = "pull" }
losses = ["pull"]"#;
