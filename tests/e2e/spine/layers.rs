//! The crates that must work without libtorch never reach it.

use std::collections::BTreeSet;

use orchestrator_tests::{Lab, repository};

const WITHOUT_LIBTORCH: [&str; 11] = [
    "orchestrator/cli",
    "orchestrator/config",
    "orchestrator/protocol",
    "orchestrator/store",
    "orchestrator/data",
    "orchestrator/loader",
    "orchestrator/runner",
    "orchestrator/supervisor",
    "plugin-api/abi",
    "plugin-api/base",
    "plugins/early-stopping",
];

fn dependencies(folder: &str, depth: &str) -> BTreeSet<String> {
    let lab = Lab::new();
    let mut cargo = lab.program(env!("CARGO"));
    cargo.args(["tree", "--offline", "--edges=normal,build", "--prefix=none", "--depth", depth]);
    let output = cargo.current_dir(repository().join(folder)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

#[test]
fn only_the_crates_that_use_tensors_reach_torch_sys() {
    assert!(dependencies("orchestrator/engine", "99").contains("torch-sys"));
    for folder in WITHOUT_LIBTORCH {
        assert!(!dependencies(folder, "99").contains("torch-sys"), "{folder}");
    }
}

#[test]
fn first_party_plugins_use_the_public_api_alone() {
    for (folder, own, api) in [
        ("plugins/mlp", "orchestrator-mlp", "orchestrator-plugin"),
        ("plugins/convnet", "orchestrator-convnet", "orchestrator-plugin"),
        ("plugins/early-stopping", "orchestrator-early-stopping", "orchestrator-plugin-base"),
    ] {
        let mut ours = dependencies(folder, "1");
        ours.retain(|name| name.starts_with("orchestrator"));
        assert_eq!(ours, BTreeSet::from([own.into(), api.into()]));
    }
}

#[test]
fn a_custom_model_takes_under_30_lines() {
    let source = std::fs::read_to_string(Lab::example("custom-model/src/lib.rs")).unwrap();
    assert!(source.lines().count() < 30);
}
