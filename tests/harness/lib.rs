//! Drives the real `orchestrator` binary, as a user's script would.

mod build;
mod lab;
mod manual;
mod process;
mod tensors;

use std::path::Path;
use std::time::{Duration, Instant};

pub use build::{binary, plugin, repository, target_dir};
pub use lab::Lab;
pub use manual::{Block, Page, block};
pub use nix::sys::signal::Signal;
pub use process::{Finished, Process, Running, send, succeed};
use serde_json::Value;
pub use tensors::{Stored, Tensors, largest_difference, read_tensors, write_tensors};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = condition() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The whole lines of a JSON Lines file, which may be missing or still being written.
pub fn json_lines(path: impl AsRef<Path>) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}
