//! Reads the libtorch version that plugins built with this crate declare.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys says where libtorch is");
    let header = PathBuf::from(lib).join("../include/torch/headeronly/version.h");
    println!("cargo:rerun-if-changed={}", header.display());
    let text = fs::read_to_string(&header).unwrap_or_else(|error| panic!("{header:?}: {error}"));
    let version = ["MAJOR", "MINOR", "PATCH"].map(|part| {
        let prefix = format!("#define TORCH_VERSION_{part} ");
        let number =
            text.lines().find_map(|line| line.strip_prefix(&prefix)?.trim().parse::<u32>().ok());
        number.unwrap_or_else(|| panic!("{header:?} has no TORCH_VERSION_{part}"))
    });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("libtorch_version.rs"), format!("{version:?}"))
        .expect("OUT_DIR is writable");
}
