//! A run's state on disk and in snapshots: a manifest, and files that are known only by name.

mod manifest;
mod snapshot;
mod store;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use manifest::{Checkpoint, FORMAT, Manifest, OpenError, Origin};
pub use snapshot::{Snapshot, Snapshots};
pub(crate) use store::SAVING_LOCK;
pub use store::{Occasion, Store};

pub const MODEL_FILE: &str = "model.safetensors";
/// A Python model's frozen parameters. Checkpoints share it by hard links while it stays the same.
pub const FROZEN_FILE: &str = "frozen.safetensors";
pub const OPTIMIZER_FILE: &str = "optimizer.safetensors";
pub const EMA_FILE: &str = "ema.safetensors";
pub const ROWS_FILE: &str = "rows.bin";
pub const STATE_FILE: &str = "state.json";

/// The files that together hold the weights which a checkpoint goes on training from.
pub fn model_files(folder: &Path) -> Vec<PathBuf> {
    let frozen = Some(folder.join(FROZEN_FILE)).filter(|file| file.exists());
    [folder.join(MODEL_FILE)].into_iter().chain(frozen).collect()
}

/// A checkpoint's folder stands for the weights that it is evaluated with: averaged, if it has
/// them. Any other path stands for itself.
pub fn weight_files(path: &Path) -> Vec<PathBuf> {
    match [EMA_FILE, MODEL_FILE].map(|name| path.join(name).exists()) {
        [true, _] => vec![path.join(EMA_FILE)],
        [false, true] => model_files(path),
        [false, false] => vec![path.to_owned()],
    }
}

/// One committed state, wherever it is held.
pub trait Contents {
    fn manifest(&self) -> Manifest;
    fn file_names(&self) -> Vec<String>;
    fn write_file(&self, name: &str, out: &mut dyn Write) -> io::Result<()>;

    /// The same bytes, in order, for a reader that keeps the constant ones from earlier commits.
    fn pieces<'a>(&'a self, name: &'a str) -> io::Result<Vec<Piece<'a>>> {
        Ok(vec![Piece { constant_bytes: None, write: Box::new(|out| self.write_file(name, out)) }])
    }
}

pub struct Piece<'a> {
    /// Its length, if it and all the other constant pieces are as in the process's first commit.
    pub constant_bytes: Option<u64>,
    pub write: Writer<'a>,
}

type Writer<'a> = Box<dyn Fn(&mut dyn Write) -> io::Result<()> + 'a>;
