//! A run's state on disk and in snapshots: a manifest, and files that are known only by name.

mod manifest;
mod snapshot;
mod store;

use std::io::{self, Write};

pub use manifest::{Checkpoint, FORMAT, Manifest, OpenError, Origin};
pub use snapshot::{Snapshot, Snapshots};
pub(crate) use store::SAVING_LOCK;
pub use store::{Occasion, Store};

pub const MODEL_FILE: &str = "model.safetensors";
pub const OPTIMIZER_FILE: &str = "optimizer.safetensors";
pub const EMA_FILE: &str = "ema.safetensors";
pub const ROWS_FILE: &str = "rows.bin";
pub const STATE_FILE: &str = "state.json";

/// One committed state, wherever it is held.
pub trait Contents {
    fn manifest(&self) -> Manifest;
    fn file_names(&self) -> Vec<String>;
    fn write_file(&self, name: &str, out: &mut dyn Write) -> io::Result<()>;
}
