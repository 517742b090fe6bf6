//! `cargo test` rebuilds neither cdylibs nor another package's binaries, so the harness does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Such as `target/debug`: the test's own binary is in its `deps`.
fn profile_dir() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

pub fn target_dir() -> PathBuf {
    profile_dir().parent().unwrap().to_owned()
}

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("ORCHESTRATOR_TEST_BINARIES") {
        return folder.into();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--quiet"]).current_dir(repository());
    cargo.args(profile_dir().ends_with("release").then_some("--release"));
    assert!(cargo.status().unwrap().success(), "the workspace doesn't build");
    profile_dir()
});

/// `ORCHESTRATOR_TEST_BINARIES` names a folder of binaries and plugins to test instead of building.
pub fn binary() -> PathBuf {
    BUILT.join("orchestrator")
}

/// The library of a workspace package, such as `test-probe`, as a path to put in an experiment.
pub fn plugin(package: &str) -> String {
    BUILT.join(format!("lib{}.so", package.replace('-', "_"))).display().to_string()
}
