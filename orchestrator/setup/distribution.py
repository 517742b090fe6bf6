"""The wheel that pip installs. This is also the build backend that `pyproject.toml` names."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import platform
import shutil
import tempfile
import zipfile
from pathlib import Path

import libtorch
import nccl
import package
from tools import SOURCES, run, say

NAME = "torch_orchestrator"
# Of the extension module's stable ABI, and the oldest that this PyTorch runs on.
PYTHON = (3, 11)
# `orchestrator.load` reads checkpoints with the last two.
REQUIRES = [libtorch.TORCH, "numpy", "safetensors"]


def tag() -> str:
    """The binaries need the C library that they were built with, or a later one."""
    glibc = platform.libc_ver()[1].replace(".", "_")
    return f"cp{PYTHON[0]}{PYTHON[1]}-abi3-manylinux_{glibc}_{platform.machine()}"


def write_metadata(folder: Path, version: str) -> None:
    folder.mkdir()
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {NAME.replace('_', '-')}",
        f"Version: {version}",
        "Summary: A deep-learning experiment runner that loses no work to a crash",
        f"Requires-Python: >={PYTHON[0]}.{PYTHON[1]}",
        *(f"Requires-Dist: {each}" for each in REQUIRES),
        "Description-Content-Type: text/markdown",
    ]
    readme = (SOURCES / "README.md").read_bytes()
    (folder / "METADATA").write_bytes("\n".join(fields).encode() + b"\n\n" + readme)
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag()}\n")
    scripts = "[console_scripts]\norchestrator = orchestrator.__main__:main\n"
    (folder / "entry_points.txt").write_text(scripts)


def write_record(root: Path, record: Path) -> None:
    def row(file: Path) -> tuple[Path, str, int]:
        content = file.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        return file.relative_to(root), f"sha256={digest}", len(content)

    rows = [row(file) for file in sorted(root.rglob("*")) if file.is_file()]
    with record.open("w", newline="") as output:
        csv.writer(output).writerows([*rows, (record.relative_to(root), "", "")])


def pack(binaries: Path, folder: Path, extras: list[Path]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root, packed = Path(scratch, "root"), Path(scratch, "wheel")
        home = root / "orchestrator/_home"
        package.lay_out_home(binaries, home)
        package.copy(SOURCES / "python/orchestrator", root / "orchestrator")
        for file in extras:
            shutil.copy(file, home)
        version = run(home / "orchestrator", "--version").split()[-1]
        write_metadata(root / f"{NAME}-{version}.dist-info", version)
        write_record(root, root / f"{NAME}-{version}.dist-info/RECORD")
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=5) as wheel:
            for file in sorted(each for each in root.rglob("*") if each.is_file()):
                wheel.write(file, file.relative_to(root))
        return packed.rename(folder / f"{NAME}-{version}-{tag()}.whl")


def wheel(binaries: Path, folder: Path) -> None:
    """Pack a wheel that needs no compiler, for GPUs either."""
    say(f"packed {pack(binaries, folder, [nccl.build_without_cuda()])}")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """For pip, on a machine that has compilers, and so can make the NCCL library when it must."""
    run("make", "-C", SOURCES, "build")
    binaries = SOURCES / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    return pack(binaries, Path(wheel_directory), []).name
