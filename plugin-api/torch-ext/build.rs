//! Compiles the C++ shim against the libtorch that torch-sys links.

use std::{env, path::PathBuf};

fn main() {
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("libtorch is missing: run `make setup`");
    println!("cargo::rerun-if-changed=shim");
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        // The shim only forwards to libtorch: more optimisation or debug data just slows the build.
        .opt_level(1)
        .debug(false)
        .flag("-isystem")
        .flag(PathBuf::from(lib).join("../include"))
        .define("AT_PER_OPERATOR_HEADERS", None)
        .files(["shim/autograd.cpp", "shim/cuda.cpp", "shim/lists.cpp"])
        .compile("orchestrator_shim");
}
