//! Devices and backends, as far as a machine without a GPU can show. `tests/gpu` has the rest.

mod backends;
mod placing;
