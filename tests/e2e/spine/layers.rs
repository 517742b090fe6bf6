//! The crates that must work without libtorch never reach it.

use std::fs;

use orchestrator_tests::{Lab, repository, succeed};

use super::support::names_in;

/// The worker's crates.
const WITH_LIBTORCH: [&str; 5] = ["collectives", "engine", "optimizers", "profiler", "python"];

/// Those in `folder`, by the names of their own folders.
fn crates(folder: &str) -> Vec<String> {
    let mut names = names_in(repository().join(folder));
    names.retain(|name| repository().join(folder).join(name).join("Cargo.toml").exists());
    assert!(!names.is_empty(), "{folder}");
    names
}

/// The crates of this workspace that a plugin's manifest names.
fn uses(plugin: &str) -> Vec<String> {
    let manifest = fs::read_to_string(repository().join(format!("plugins/{plugin}/Cargo.toml")));
    let manifest: toml::Table = manifest.unwrap().parse().unwrap();
    let all = manifest["dependencies"].as_table().unwrap().iter();
    let ours =
        all.filter(|(name, how)| name.starts_with("orchestrator") || how.get("path").is_some());
    ours.map(|(name, _)| name.clone()).collect()
}

#[test]
fn only_the_crates_that_use_tensors_reach_torch_sys() {
    let lab = Lab::new();
    let mut cargo = lab.program(env!("CARGO"));
    cargo.args(["tree", "--offline", "--workspace", "--edges=normal,build", "--invert=torch-sys"]);
    let users = succeed(cargo.current_dir(repository()));
    let reaches = |folder: &str, name: &str| users.contains(&format!("/{folder}/{name})"));
    for name in crates("orchestrator") {
        assert_eq!(reaches("orchestrator", &name), WITH_LIBTORCH.contains(&&*name), "{name}");
    }
    for name in ["abi", "base", "vocabulary"] {
        assert!(!reaches("plugin-api", name), "{name}");
    }
    for name in crates("plugins") {
        let has_tensors = uses(&name) != ["orchestrator-plugin-base"];
        assert_eq!(reaches("plugins", &name), has_tensors, "{name}");
    }
}

#[test]
fn first_party_plugins_use_the_public_api_alone() {
    for name in crates("plugins") {
        let mut ours = uses(&name);
        // It needs C++ that tch lacks.
        ours.retain(|each| name != "torchscript" || each != "orchestrator-torch-script");
        let is_public = ours == ["orchestrator-plugin"] || ours == ["orchestrator-plugin-base"];
        assert!(is_public, "{name} uses {ours:?}");
    }
}

#[test]
fn a_custom_model_takes_under_30_lines() {
    let source = std::fs::read_to_string(Lab::example("custom-model/src/lib.rs")).unwrap();
    assert!(source.lines().count() < 30);
}
