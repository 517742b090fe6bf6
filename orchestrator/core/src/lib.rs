//! Plain data that every process of a run shares. Nothing here needs libtorch or a plugin.

pub mod array;
pub mod options;
pub mod schedule;
pub mod seed;
