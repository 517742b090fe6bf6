"""Compile tch's C++ against libtorch once, and point a checkout's cargo at both."""

from __future__ import annotations

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libtorch
from tools import SOURCES, cache_folder, compile_cpp, make_once, run, say

TCH_SOURCES = ["torch_api.cpp", "torch_api_generated.cpp"]
TCH_ARCHIVE = "lib/libtch.a"
CONFIG = SOURCES / ".cargo/config.toml"
VARIABLE = "ORCHESTRATOR_BUILT_WITH_LIBTORCH"


def compile_tch(sources: Path, prefix: Path, scratch: Path) -> None:
    say("compiling tch's C++, once (a few minutes)")

    def compile_one(name: str) -> Path:
        output = scratch / f"{name}.o"
        flags = ["-O2", "-ffunction-sections", "-fdata-sections"]
        compile_cpp(prefix, *flags, "-c", sources / name, "-o", output)
        return output

    with ThreadPoolExecutor() as pool:
        run("ar", "crs", prefix / TCH_ARCHIVE, *pool.map(compile_one, TCH_SOURCES))


def cargo_config(prefix: Path) -> str:
    """Replaces torch-sys's build script, which would compile the C++ again for every profile."""
    triple = run("rustc", "--print", "host-tuple").strip()

    def quoted(text: str | Path) -> str:
        return json.dumps(str(text), ensure_ascii=False)

    flags = f'["-C", {quoted(f"link-arg=-Wl,-rpath,{prefix}/lib")}]'
    return f"""# Written by `make setup`.
[env]
{VARIABLE} = {quoted(prefix)}
# The extension module uses Python's stable ABI, and finds it in the process that loads it.
PYO3_NO_PYTHON = "1"
PYO3_BUILD_EXTENSION_MODULE = "1"

[target.{triple}]
rustflags = {flags}
rustdocflags = {flags}

[target.{triple}.tch]
rustc-link-search = [{quoted(f"native={prefix}/lib")}]
rustc-link-lib = ["static=tch", "torch_cpu", "c10", "stdc++"]
libtorch_lib = {quoted(prefix / "lib")}
"""


def tch_archive() -> Path:
    """The one that this checkout was built with, by whichever user."""
    found = CONFIG.exists() and re.search(f"^{VARIABLE} = (.*)", CONFIG.read_text(), re.MULTILINE)
    if not found:
        sys.exit("this checkout has not been built; run `make build`")
    return Path(json.loads(found[1])) / TCH_ARCHIVE


def torch_sys() -> tuple[str, Path]:
    """The version and the folder of the crate that holds tch's C++."""
    manifest = SOURCES / "Cargo.toml"
    metadata = run("cargo", "metadata", "--format-version=1", "--manifest-path", manifest)
    crate = next(each for each in json.loads(metadata)["packages"] if each["name"] == "torch-sys")
    return crate["version"], Path(crate["manifest_path"]).parent


def prepare() -> None:
    """Make plain cargo commands work in this checkout."""
    version, crate = torch_sys()
    prefix = cache_folder() / f"libtorch-{libtorch.VERSION}-cpu-tch-{version}"

    def fill(new: Path, scratch: Path) -> None:
        libtorch.fill_cpu(new, scratch)
        compile_tch(crate / "libtch", new, scratch)

    make_once(prefix, [*libtorch.CPU_FILES, TCH_ARCHIVE], fill)
    config = cargo_config(prefix)
    if not CONFIG.exists() or CONFIG.read_text() != config:
        CONFIG.parent.mkdir(exist_ok=True)
        CONFIG.write_text(config)
