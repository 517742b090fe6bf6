//! One type per table of the experiment file, each able to check itself.

pub mod class_weights;
pub mod data;
pub mod images;
pub mod optimizer;
pub mod parts;
pub mod portion;
pub mod python;
pub mod running;
pub mod scheduler;
pub mod sweep;
pub mod training;
pub mod units;
