//! Tests through the real binary, all in one test binary. Those in `system` modules need root, a
//! system package or Python packages; `make test-system` runs them, and the slowest of the others.

mod answers;
mod cluster;
mod crashes;
mod data;
mod devices;
mod export;
mod finding;
mod install;
mod library;
mod manual;
mod mlflow;
mod outputs;
mod pytorch;
mod recipes;
mod replay;
mod shards;
mod sinks;
mod spine;
mod stability;
mod sweeps;
