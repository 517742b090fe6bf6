//! Compiles the shim over c10d. NCCL's part needs CUDA's headers, so `orchestrator setup` builds it.

use std::{env, path::PathBuf};

/// How errors and lists of tensors cross.
const SHARED: &str = "../../plugin-api/torch-ext/shim";

fn main() {
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("libtorch is missing: run `make setup`");
    println!("cargo::rerun-if-changed=shim\ncargo::rerun-if-changed={SHARED}/shim.h");
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .opt_level(1)
        .debug(false)
        .flag("-isystem")
        .flag(PathBuf::from(lib).join("../include"))
        .includes([SHARED, "shim/stand-ins"])
        .define("AT_PER_OPERATOR_HEADERS", None)
        .define("USE_C10D_GLOO", None)
        .files(["shim/buckets.cpp", "shim/collectives.cpp"])
        .compile("orchestrator_c10d_shim");
}
