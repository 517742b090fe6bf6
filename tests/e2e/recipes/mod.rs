//! The training toolbox: PyTorch's numbers, on any number of processes and across a resume.

mod arithmetic;
pub mod bench;
mod examples;
mod non_finite;
pub mod property;
mod pytorch;
mod refusals;
mod resume;
mod training;
