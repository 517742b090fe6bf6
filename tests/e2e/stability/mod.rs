//! What was built or stored by an earlier version keeps working.

mod folders;
mod generate;
mod layout;
mod plugins;
mod system;

/// Folders that hold an `orchestrator.h`: today's, and that of version 1.0.
const CURRENT: &str = "plugin-api/abi/include";
const FROZEN: &str = "tests/plugins/frozen/include";

fn read(path: &str) -> String {
    std::fs::read_to_string(orchestrator_tests::repository().join(path)).unwrap_or_default()
}

fn header(folder: &str) -> String {
    read(&format!("{folder}/orchestrator.h"))
}
