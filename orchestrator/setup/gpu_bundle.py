"""Pack the GPU checks for a host that has a driver and an older PyTorch, and no Rust or network."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import libtorch
import nccl
import workspace
from tools import SOURCES, cache_folder, compile_cpp, make_once, run, say
from wheels import download, requirements, unpack

VERSION = "2.11.0"
CUDA_VERSION = "13.0"
MOST_BYTES = 60 * 2**20
PROGRAMS = ["orchestrator", "orchestrator-worker", "orchestrator-observer"]
LIBRARIES = ["liborchestrator_*.so", "libtest_faults.so", "libgan.so", "libunet_3d.so"]
LIBRARIES += ["libtext_example.so"]
EXAMPLES = ["digits", "gan", "text", "unet-3d"]
# tch is written for a newer libtorch. Without these wrappers its C++ compiles against this one,
# and the linker would miss any that our code did call.
TOO_NEW = re.compile(
    r"^void atg_(\w+_no_dropout_inplace|_philox_\w+|_scaled_addmm\w*|_scaled_grouped_mm_v2_out"
    r"|\w+_math_for_mps|_upsample_lanczos2d\w+|linalg_matrix_sqrth\w*|linalg_polar\w*)\(.*?^}\n",
    re.MULTILINE | re.DOTALL,
)


def fill_libtorch(new: Path, scratch: Path) -> None:
    wheels = download(f"libtorch {VERSION}", 530, ["--no-deps", f"torch=={VERSION}"], scratch)
    wanted = ["--no-deps", *requirements(wheels[0], ("nvidia-nccl",)), libtorch.RUNTIME]
    wheels += download("NCCL's headers", 200, wanted, scratch)
    unpack(wheels, new, libtorch.place_as_installed)
    sources = shutil.copytree(workspace.torch_sys()[1] / "libtch", scratch / "libtch")
    generated = sources / "torch_api_generated.cpp"
    generated.write_text(TOO_NEW.sub("", generated.read_text()))
    workspace.compile_tch(sources, new / "torch", scratch)


def compile_crossing(torch: Path) -> None:
    """An archive, of which the linker takes only what a library asks for."""
    with tempfile.TemporaryDirectory() as scratch:
        source, output = SOURCES / "tests/gpu/crossing.cpp", Path(scratch, "crossing.o")
        compile_cpp(torch, "-O2", f"-I{sysconfig.get_path('include')}", "-c", source, "-o", output)
        run("ar", "crsD", torch / "lib/libcrossing.a", output)


def compile_rust(torch: Path, profile: str) -> Path:
    """The same Rust as every other build, with only tch's override changed."""
    override = re.compile(r"\[target\.\S+\.tch\].*", re.DOTALL)
    config = override.sub("", workspace.CONFIG.read_text())
    config += override.findall(workspace.cargo_config(torch))[0]
    config = config.replace('"static=tch", ', '"static=tch", "static=crossing", "torch_python", ')
    versions = f'ORCHESTRATOR_LIBTORCH_VERSION = "{VERSION}"\n'
    versions += f'ORCHESTRATOR_CUDA_VERSION = "{CUDA_VERSION}"\n'
    config = config.replace("[env]\n", f"[env]\n{versions}")
    name = "debug" if profile == "dev" else profile
    ordinary, built = SOURCES / "target" / name, SOURCES / "target/gpu-bundle" / name
    # A copy of the ordinary build spares all but the crates that use tch.
    if ordinary.exists() and not built.exists():
        built.parent.mkdir(exist_ok=True)
        run("cp", "--archive", ordinary, built)
    # From another folder, since cargo would merge the checkout's own override into this one.
    with tempfile.TemporaryDirectory() as elsewhere:
        Path(elsewhere, "config.toml").write_text(config)
        command = ["cargo", "build", "--workspace", "--locked", "--config=config.toml"]
        command += [f"--profile={profile}", f"--manifest-path={SOURCES}/Cargo.toml"]
        command += [f"--target-dir={built.parent}"]
        if subprocess.run(command, cwd=elsewhere).returncode != 0:
            sys.exit("the bundle's binaries could not be built")
    return built


def pack(archive: Path, profile: str = "release") -> None:
    """Build and pack the GPU checks."""
    cache = cache_folder() / f"libtorch-{VERSION}-cuda-tch-{workspace.torch_sys()[0]}"
    make_once(cache, [*libtorch.CUDA_FILES, f"torch/{workspace.TCH_ARCHIVE}"], fill_libtorch)
    backend = nccl.cache_folder_for(VERSION)
    nccl.build(cache / "torch", backend)
    compile_crossing(cache / "torch")
    built = compile_rust(cache / "torch", profile)
    files = [backend / nccl.LIBRARY, *(built / name for name in PROGRAMS)]
    files += [file for pattern in LIBRARIES for file in built.glob(pattern)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(archive, "w:gz", compresslevel=6) as tar,
    ):
        for file in files:
            run("strip", "-o", Path(scratch, file.name), file)
            tar.add(Path(scratch, file.name), f"gpu-checks/bin/{file.name}")
        for script in (SOURCES / "python").rglob("*.py"):
            tar.add(script, f"gpu-checks/bin/sdk/{script.relative_to(SOURCES)}")
        for script in (SOURCES / "tests/gpu").glob("*.py"):
            tar.add(script, f"gpu-checks/{script.name}")
        for file in (each for name in EXAMPLES for each in (SOURCES / "examples" / name).iterdir()):
            if file.suffix in (".toml", ".csv", ".txt"):
                tar.add(file, f"gpu-checks/{file.relative_to(SOURCES)}")
    size = archive.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{archive} has {size / 2**20:.0f} MiB, and may have {MOST_BYTES >> 20}")
    say(f"{archive} ({size / 2**20:.0f} MiB): unpack it, and run `python3 gpu-checks/check.py`")
