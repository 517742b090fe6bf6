//! Plain data that every process of a run shares. Nothing here needs libtorch or a plugin.

pub mod array;
pub mod board;
pub mod checkpoint;
pub mod experiment;
pub mod journal;
pub mod json;
pub mod log;
pub mod message;
pub mod number;
pub mod options;
pub mod packed;
pub mod progress;
pub mod result;
pub mod rows;
pub mod run_dir;
pub mod schedule;
pub mod seed;
pub mod spreadsheet;
pub mod tally;
