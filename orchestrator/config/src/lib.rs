//! The experiment: its file, its options, and the learning-rate schedules that those describe.

pub mod experiment;
pub mod options;
pub mod pattern;
pub mod schedule;
pub mod section;
pub mod seed;
