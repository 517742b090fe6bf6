"""Fetch libtorch, compile tch's C++ against it once, and point cargo at both.

    python3 libtorch.py WORKSPACE

Everything lands in one cache folder that is renamed into place when it is whole, so an
interrupted or concurrent set-up leaves nothing half made. Only the standard library and pip are
used; pip brings the user's mirrors and certificates with it.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

TORCH_VERSION = "2.15.0"
# libtorch_cpu.so names two CUDA libraries even where no GPU is used.
WHEELS = [
    f"torch=={TORCH_VERSION}",
    "nvidia-cuda-runtime==13.2.86",
    "nvidia-cuda-cupti==13.2.86",
]
LIBRARIES = {"libtorch_cpu.so", "libc10.so", "libgomp.so.1", "libcudart.so.13", "libcupti.so.13"}
TCH_SOURCES = ["torch_api.cpp", "torch_api_generated.cpp"]


def say(text: str) -> None:
    print(f"setup: {text}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> str:
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        sys.exit(f"setup: {words[0]} is not installed")
    except subprocess.CalledProcessError as error:
        sys.exit(f"setup: `{' '.join(words)}` ended with status {error.returncode}")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orchestrator"


def pip(scratch: Path) -> list[str | Path]:
    """Debian's Python comes without pip; a virtual environment may still have one."""
    command: list[str | Path] = [sys.executable, "-m", "pip"]
    if subprocess.run([*command, "--version"], capture_output=True, check=False).returncode == 0:
        return command
    venv = scratch / "venv"
    if subprocess.run([sys.executable, "-m", "venv", venv], check=False).returncode != 0:
        sys.exit("setup: pip is needed to fetch libtorch (on Debian: apt install python3-pip)")
    return [venv / "bin" / "python", "-m", "pip"]


def place_in_prefix(member: str) -> PurePosixPath | None:
    path = PurePosixPath(member)
    if path.name in LIBRARIES:
        return "lib" / PurePosixPath(path.name)
    if path.parts[:2] == ("torch", "include") and not member.endswith("/"):
        return path.relative_to("torch")
    return None


def fetch(prefix: Path, scratch: Path) -> None:
    say(f"fetching libtorch {TORCH_VERSION} (about 550 MB)")
    # The C++ libraries are the same in every wheel, so the local Python's version doesn't matter.
    flags = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
    run(*pip(scratch), "download", *flags, "--dest", scratch, *WHEELS)
    for wheel in scratch.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if place := place_in_prefix(member):
                    (prefix / place).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as source, open(prefix / place, "wb") as target:
                        shutil.copyfileobj(source, target)


def compile_tch(sources: Path, prefix: Path, scratch: Path) -> None:
    say("compiling tch's C++, once (a few minutes)")
    flags = ["-std=c++20", "-O2", "-fPIC", "-w", "-ffunction-sections", "-fdata-sections"]
    flags += ["-DGLOG_USE_GLOG_EXPORT", f"-I{prefix}/include"]
    flags += [f"-I{prefix}/include/torch/csrc/api/include"]

    def compile_one(name: str) -> Path:
        output = scratch / f"{name}.o"
        run(os.environ.get("CXX", "g++"), *flags, "-c", sources / name, "-o", output)
        return output

    with ThreadPoolExecutor() as pool:
        run("ar", "crs", prefix / "lib" / "libtch.a", *pool.map(compile_one, TCH_SOURCES))


def cargo_config(prefix: Path) -> str:
    """Replaces torch-sys's build script, which would compile the C++ again for every profile."""
    triple = run("rustc", "--print", "host-tuple").strip()

    def quoted(text: str | Path) -> str:
        return json.dumps(str(text), ensure_ascii=False)

    return f"""# Written by `make setup`.
[env]
ORCHESTRATOR_BUILT_WITH_LIBTORCH = {quoted(prefix)}

[target.{triple}]
rustflags = ["-C", {quoted(f"link-arg=-Wl,-rpath,{prefix}/lib")}]

[target.{triple}.tch]
rustc-link-search = [{quoted(f"native={prefix}/lib")}]
rustc-link-lib = ["static=tch", "torch_cpu", "c10", "stdc++"]
libtorch_lib = {quoted(prefix / "lib")}
"""


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def torch_sys_package(workspace: Path) -> tuple[str, Path]:
    manifest = workspace / "Cargo.toml"
    metadata = json.loads(
        run("cargo", "metadata", "--format-version=1", "--manifest-path", manifest)
    )
    package = next(each for each in metadata["packages"] if each["name"] == "torch-sys")
    return package["version"], Path(package["manifest_path"]).parent


def main() -> None:
    workspace = Path(sys.argv[1])
    tch_version, torch_sys = torch_sys_package(workspace)
    prefix = cache_folder() / f"libtorch-{TORCH_VERSION}-cpu-tch-{tch_version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.parent / "setup.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            scratch = prefix.parent / "unfinished"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            fetch(scratch / "prefix", scratch)
            compile_tch(torch_sys / "libtch", scratch / "prefix", scratch)
            (scratch / "prefix").rename(prefix)
            shutil.rmtree(scratch)
        config = cargo_config(prefix)
        # The first serves the plugin crates that the orchestrator builds.
        write_if_changed(prefix / "cargo.toml", config)
        write_if_changed(workspace / ".cargo" / "config.toml", config)


if __name__ == "__main__":
    main()
