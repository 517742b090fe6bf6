//! The guide and the example, run as they are written, with PyTorch itself.

use std::path::Path;
use std::{env, fs};

use orchestrator_tests::{Lab, binary, read_tensors, repository};
use serde_json::Value;

/// A page's code blocks in this language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

/// Gives what it printed. A download or a long run can outlast the harness's patience.
#[track_caller]
fn shell(lab: &Lab, script: &str) -> String {
    let python =
        env::var("ORCHESTRATOR_TEST_PYTHON").expect("a Python with tests/requirements.txt");
    let folder = |program: &Path| program.parent().unwrap().display().to_string();
    let path = [folder(python.as_ref()), folder(&binary()), env::var("PATH").unwrap()].join(":");
    let output = lab.program("sh").args(["-ec", script]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "make test-system"]
fn the_guides_module_trains_and_scores_the_same_back_in_pytorch() {
    let (lab, page) = (Lab::new(), "docs/pytorch.md");
    for split in ["train.csv", "test.csv"] {
        fs::copy(Lab::example(&format!("digits/{split}")), lab.path(split)).unwrap();
    }
    let python = blocks(page, "python");
    lab.write("net.py", &python[0]);
    lab.write("experiment.toml", &blocks(page, "toml")[0]);
    let result: Value = serde_json::from_str(&shell(&lab, &blocks(page, "sh")[0])).unwrap();
    let accuracy = result["metrics"]["test"]["accuracy"].as_f64().unwrap();
    assert!(accuracy >= 0.95, "{result:#}");

    let score = "import numpy, torch
table = numpy.loadtxt('test.csv', 'f4', delimiter=',', skiprows=1, usecols=range(1, 66))
print((model(torch.tensor(table[:, :-1])).argmax(1).numpy() == table[:, -1]).mean())";
    lab.write("back.py", format!("{}{score}", python[1]));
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
    // The first block installs what `make test-system` already has.
    let commands = &blocks("examples/fine-tuning/README.md", "sh")[1];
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
