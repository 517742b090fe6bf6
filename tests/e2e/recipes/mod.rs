//! The training toolbox: PyTorch's numbers, on any number of processes and across a resume.

mod arithmetic;
mod bench;
mod course;
mod examples;
mod non_finite;
mod property;
mod pytorch;
mod refusals;
mod resume;
