//! Examples that need a system package or a build of their own.

use orchestrator_tests::Lab;
use serde_json::Value;

use super::support::run_file;

#[test]
#[ignore = "make test-system"]
fn fashion_mnist_reaches_84_percent_in_three_epochs() {
    let run = run_file(&Lab::new(), &Lab::example("fashion-mnist/experiment.toml"), 1, &[]);
    let run = run.completed();
    assert_eq!(run.json["epochs"], 3);
    assert!(run.metric("test", "accuracy") >= 0.84, "{:#}", run.json);
}

#[test]
#[ignore = "make test-system"]
fn the_custom_model_is_built_from_its_crate_and_learns() {
    let (lab, experiment) = (Lab::new(), Lab::example("custom-model/experiment.toml"));
    let mut command = lab.command(&["run", &experiment, "--processes", "2"]);
    // Optimising tch would take minutes, and so can a first build without that.
    command.env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/custom-model"));
    let output = command.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(result["metrics"]["test"]["accuracy"].as_f64().unwrap() >= 0.95, "{result:#}");
}
