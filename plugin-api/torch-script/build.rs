//! Compiles the TorchScript shim. It is no part of torch-ext's, because its headers are slow to
//! compile and only one plugin needs it.

use std::{env, path::PathBuf};

fn main() {
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("libtorch is missing: run `make setup`");
    println!("cargo::rerun-if-changed=shim");
    let mut build = cc::Build::new();
    // It only forwards to libtorch: optimising it would just slow the build.
    build.cpp(true).std("c++20").opt_level(0).debug(false);
    build.flag("-isystem").flag(PathBuf::from(lib).join("../include"));
    build.define("AT_PER_OPERATOR_HEADERS", None).define("NDEBUG", None);
    build.file("shim/script.cpp").compile("orchestrator_script_shim");
}
