//! The guide and the example, run as they are written, with PyTorch itself.

use std::fs;
use std::path::Path;

use orchestrator_tests::{Lab, block, read_tensors, succeed};
use serde_json::Value;

#[track_caller]
fn shell(lab: &Lab, script: &str) -> String {
    succeed(&mut lab.shell(script))
}

#[test]
#[ignore = "make test-system"]
fn the_guides_module_trains_and_scores_the_same_back_in_pytorch() {
    let lab = Lab::new();
    for split in ["train.csv", "test.csv"] {
        fs::copy(Lab::example(&format!("digits/{split}")), lab.path(split)).unwrap();
    }
    lab.write("net.py", block("docs/torchscript.md", "def network"));
    lab.write("experiment.toml", block("docs/torchscript.md", "[model]"));
    let commands = block("docs/torchscript.md", "python net.py");
    let result: Value = serde_json::from_str(&shell(&lab, &commands)).unwrap();
    let accuracy = result["metrics"]["test"]["accuracy"].as_f64().unwrap();
    assert!(accuracy >= 0.95, "{result:#}");

    let score = "import numpy, torch
table = numpy.loadtxt('test.csv', 'f4', delimiter=',', skiprows=1, usecols=range(1, 66))
print((model(torch.tensor(table[:, :-1])).argmax(1).numpy() == table[:, -1]).mean())";
    lab.write("back.py", block("docs/torchscript.md", "load_state_dict") + score);
    let in_pytorch: f64 = shell(&lab, "python back.py").trim().parse().unwrap();
    assert!((in_pytorch - accuracy).abs() < 1e-6, "{in_pytorch} is not {accuracy}");
}

#[test]
#[ignore = "make test-system"]
fn a_pretrained_resnet_gets_a_new_head_and_keeps_its_backbone() {
    let lab = Lab::new();
    for name in ["experiment.toml", "export.py", "make_images.py"] {
        fs::copy(Lab::example(&format!("fine-tuning/{name}")), lab.path(name)).unwrap();
    }
    let commands = &block("examples/fine-tuning/README.md", "python export.py");
    let result: Value = serde_json::from_str(&shell(&lab, commands)).unwrap();
    assert!(result["metrics"]["test"]["accuracy"].as_f64().unwrap() >= 0.85, "{result:#}");

    let download = "from huggingface_hub import hf_hub_download as download; \
                    print(download('timm/resnet18.a1_in1k', 'model.safetensors'))";
    let mut published = read_tensors(shell(&lab, &format!("python -c \"{download}\"")).trim());
    published.retain(|name, _| !name.starts_with("fc."));
    let last = Path::new(result["checkpoints"]["last"].as_str().unwrap());
    let trained = read_tensors(last.join("model.safetensors"));
    assert!(published.contains_key("bn1.running_mean"));
    for (name, tensor) in &published {
        assert_eq!(&trained[&format!("backbone.{name}")], tensor, "{name}");
    }
}

#[test]
#[ignore = "make test-system"]
fn bf16_is_pytorchs_autocast() {
    let lab = super::lab("net.pt", "");
    let settings = ["training.precision=bf16", "launch.threads=1"];
    let weights = super::command(&lab, "run", &settings).completed().weights();
    let mut python = lab.program(std::env::var_os("ORCHESTRATOR_TEST_PYTHON").unwrap());
    python.arg(orchestrator_tests::repository().join("tests/e2e/pytorch/reference.py")).arg(".");
    assert!(python.status().unwrap().success());
    let distance = |file| orchestrator_tests::largest_difference(&weights, &read_tensors(file));
    assert!(distance(lab.path("net-bf16.safetensors")) < 1e-4);
    assert!(distance(super::fixture("net-trained.safetensors").into()) > 1e-3);
}
