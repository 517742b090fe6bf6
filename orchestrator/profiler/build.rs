//! Compiles the profiler's shim. It is no part of torch-ext's, which every plugin has to build.

use std::{env, path::PathBuf};

fn main() {
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("libtorch is missing: run `make setup`");
    println!("cargo::rerun-if-changed=shim");
    let mut build = cc::Build::new();
    // The linker keeps one copy of each of libtorch's inline functions. Were this one unoptimised,
    // every step might use it.
    build.cpp(true).std("c++20").opt_level(1).debug(false).define("NDEBUG", None);
    build.flag("-isystem").flag(PathBuf::from(lib).join("../include"));
    build.include("../../plugin-api/torch-ext/shim").define("AT_PER_OPERATOR_HEADERS", None);
    build.file("shim/profiler.cpp").compile("orchestrator_profiler_shim");
}
