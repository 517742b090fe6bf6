//! What a run keeps on disk: its folder, its checkpoints, its metrics and its result.

pub mod array;
pub mod checkpoint;
pub mod files;
pub mod json;
pub mod metrics_log;
pub mod number;
pub mod packed;
pub mod progress;
pub mod provenance;
pub mod result;
pub mod rows;
pub mod run_dir;
pub mod spreadsheet;
pub mod sums;
