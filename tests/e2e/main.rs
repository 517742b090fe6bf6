//! Tests through the real binary, all in one test binary. Those in `system` modules need root, a
//! system package or Python packages; `make test-system` runs them.

mod crashes;
mod outputs;
mod recipes;
mod sinks;
mod spine;
mod sweeps;
