//! Those that compile Rust, or are too slow for `make test`.

use orchestrator_tests::{Lab, repository};
use toml::{Table, toml};

use super::plugins::worsening;
use super::{CURRENT, read};
use crate::spine::support::{run, run_file};

#[test]
#[ignore = "make test-system"]
fn a_rust_plugin_with_shuffled_layouts_and_a_later_minor_version_runs() {
    let lab = worsening();
    let mut copy = lab.program("cp");
    copy.args(["-r", "--parents", "plugin-api", "plugins/early-stopping", "Cargo.lock"]);
    assert!(copy.arg(lab.path("")).current_dir(repository()).status().unwrap().success());

    let mut workspace = read("Cargo.toml").parse::<Table>().unwrap()["workspace"].clone();
    workspace["members"] = vec!["plugins/early-stopping"].into();
    let mut manifest =
        toml! { profile.dev = { panic = "abort", debug = false, overflow-checks = false } };
    manifest.insert("workspace".into(), workspace);
    lab.write("Cargo.toml", manifest.to_string());
    let (abi, minor) = (read("plugin-api/abi/src/lib.rs"), orchestrator_abi::MINOR);
    let later = abi.replace(&format!("MINOR: u32 = {minor};"), "MINOR: u32 = 99;");
    assert_ne!(later, abi);
    lab.write("plugin-api/abi/src/lib.rs", later);

    // Rust's own structs then differ from the host's, as they might with another compiler.
    let mut cargo = lab.program(env!("CARGO"));
    cargo.args(["build", "--offline", "--quiet"]).env("CARGO_TARGET_DIR", lab.path("target"));
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Z randomize-layout -Z layout-seed=7");
    assert!(cargo.status().unwrap().success());

    let library = "target/debug/liborchestrator_early_stopping.so";
    let handler = format!("handlers.early_stopping={{ plugin = '{library}', patience = 2 }}");
    let run = run(&lab, 2, &["model.hidden=[]", &handler, "training.epochs=9"]).completed();
    assert_eq!(run.json["stop_reason"], "early_stopping");
    assert_eq!(run.json["epochs"], 3);
}

#[test]
#[ignore = "make test-system"]
fn the_example_in_c_builds_as_its_experiment_says_and_stops_the_run() {
    let lab = Lab::new();
    let mut copy = lab.program("cp");
    copy.args(["-r", "--parents", "examples/c-handler", "examples/digits", CURRENT]);
    assert!(copy.arg(lab.path("")).current_dir(repository()).status().unwrap().success());
    let experiment = "examples/c-handler/experiment.toml";
    let text = lab.read(experiment);
    let command = text.lines().find_map(|line| line.strip_prefix("#     cc ")).unwrap();
    let mut cc = lab.program("cc");
    cc.args(command.split(' ')).current_dir(lab.path("examples/c-handler"));
    assert!(cc.status().unwrap().success());
    assert_eq!(run_file(&lab, experiment, 2, &[]).completed().json["stop_reason"], "handler");
}
