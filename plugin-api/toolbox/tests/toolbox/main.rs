//! The expected numbers come from the scripts in `expected/`.

mod fixture;
mod layers;
mod losses;
mod metrics;
mod options;
mod refusals;
