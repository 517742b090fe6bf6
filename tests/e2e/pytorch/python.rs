//! The pages on Python code, run as they are written. `tests/python` has the rest.

use std::fs;

use orchestrator_tests::{Lab, block, json_lines, repository, succeed};
use serde_json::Value;

use crate::manual::support::digits;

#[track_caller]
fn shell(lab: &Lab, script: &str) -> String {
    succeed(lab.shell(script).env("PYTHONPATH", repository().join("python")))
}

#[test]
#[ignore = "make test-system"]
fn the_guides_module_trains_from_a_script_and_takes_the_guides_other_parts() {
    let (lab, experiment) = (digits(), block("docs/pytorch.md", "[model]"));
    lab.write("net.py", block("docs/pytorch.md", "def network"));
    lab.write("experiment.toml", &experiment);
    lab.write("script.py", block("docs/pytorch.md", "orchestrator.load") + "print(model[0])");
    let printed = shell(&lab, "python script.py");
    let (accuracy, layer) = printed.split_once('\n').unwrap();
    assert!(accuracy.parse::<f64>().unwrap() > 0.94, "{printed}");
    assert!(layer.contains("out_features=256"), "{printed}");

    lab.write("watch.py", block("docs/pytorch.md", "class Watch"));
    lab.write("experiment.toml", experiment + &block("docs/pytorch.md", "[losses.smoothed]"));
    shell(&lab, "orchestrator run experiment.toml --quick --run-dir run");
    let trained = &json_lines(lab.path("run/metrics.jsonl"))[0]["metrics"];
    assert!(trained["largest_gradient"].as_f64() > Some(0.0), "{trained}");
    assert_eq!(trained["smoothed"], trained["loss"]);
}

#[test]
#[ignore = "make test-system"]
fn the_lightning_example_learns_as_its_page_says_to_run_it() {
    let lab = Lab::new();
    for name in ["digits", "lightning-module"] {
        shell(&lab, &format!("cp -r '{}' .", Lab::example(name)));
    }
    let experiment = lab.read("lightning-module/experiment.toml");
    assert!(experiment.contains(&block("docs/lightning.md", "[model]")));
    let command = block("examples/lightning-module/README.md", "orchestrator run");
    let result = shell(&lab, &format!("cd lightning-module\n{command}"));
    let result: Value = serde_json::from_str(&result).unwrap();
    assert!(result["metrics"]["test"]["test_f1"].as_f64() > Some(0.93), "{result:#}");
}

/// `make test-release` runs these on the pretrained models, and `tests/python` installs the wheel.
#[test]
fn the_pages_commands_are_those_that_the_python_tests_run() {
    let tests =
        |name: &str| fs::read_to_string(repository().join("tests/python").join(name)).unwrap();
    let run = "orchestrator run experiment.toml\n";
    assert_eq!(block("examples/distilbert/README.md", "orchestrator run"), run);
    assert_eq!(block("examples/lora/README.md", "orchestrator run"), run);
    let commands = block("examples/resnet/README.md", "orchestrator run");
    let (images, rest) = commands.split_once('\n').unwrap();
    assert!(tests("test_examples.py").contains(images.split(' ').nth(1).unwrap()) && rest == run);
    let wheels = block("docs/install.md", "pip install");
    let prefix =
        wheels.strip_prefix("pip install target/dist/").unwrap().split('*').next().unwrap();
    assert!(tests("test_api.py").contains(&format!("glob(\"{prefix}*")));
}
