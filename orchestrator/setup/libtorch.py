"""The parts of PyTorch's wheels that the orchestrator needs."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from tools import make_once
from wheels import download, requirements, unpack

# `orchestrator/install/src/libtorch.rs` looks for these versions.
VERSION = "2.15.0"
CUDA_VERSION = "13.2.86"

TORCH = f"torch=={VERSION}"
RUNTIME = f"nvidia-cuda-runtime=={CUDA_VERSION}"
# libtorch_cpu.so names two CUDA libraries even where no GPU is used.
CPU_LIBRARIES = ["libtorch_cpu.so", "libc10.so", "libgomp.so.1"]
CPU_LIBRARIES += ["libcudart.so.13", "libcupti.so.13"]
CPU_FILES = ["include/torch/headeronly/version.h", *(f"lib/{name}" for name in CPU_LIBRARIES)]
LINKED = ["torch_cuda", "c10_cuda", "torch_cpu", "c10"]
CUDA_FILES = ["torch/version.py", "torch/include/torch/headeronly/version.h"]
CUDA_FILES += [f"torch/lib/lib{name}.so" for name in LINKED]


def fill_cpu(folder: Path, scratch: Path) -> None:
    def place(path: PurePosixPath) -> PurePosixPath | None:
        if path.name in CPU_LIBRARIES:
            return PurePosixPath("lib", path.name)
        return path.relative_to("torch") if path.parts[:2] == ("torch", "include") else None

    wanted = ["--no-deps", TORCH, RUNTIME, f"nvidia-cuda-cupti=={CUDA_VERSION}"]
    unpack(download(f"libtorch {VERSION}", 550, wanted, scratch), folder, place)


def fetch_cpu(folder: Path) -> None:
    """Fetch libtorch for the CPU."""
    make_once(folder, CPU_FILES, fill_cpu)


def place_as_installed(path: PurePosixPath) -> PurePosixPath | None:
    """The libraries find each other by these relative paths."""
    is_torch = path.parts[:2] in [("torch", each) for each in ["include", "lib", "version.py"]]
    return path if is_torch or path.parts[0] == "nvidia" else None


def fill_with_torch(folder: Path, scratch: Path, companions: tuple[str, ...]) -> list[str]:
    """Returns those of its requirements that begin with one of `companions`."""
    wheels = download(f"libtorch {VERSION} for CUDA", 540, ["--no-deps", TORCH], scratch)
    wanted = requirements(wheels[0], companions)
    unpack(wheels, folder, place_as_installed)
    return wanted


def fetch_cuda(folder: Path) -> None:
    """Fetch libtorch for CUDA, as `torch`, and NVIDIA's libraries beside it."""

    def fill(new: Path, scratch: Path) -> None:
        wanted = fill_with_torch(new, scratch, ("nvidia-", "cuda-toolkit"))
        unpack(download("NVIDIA's libraries", 2200, wanted, scratch), new, place_as_installed)

    make_once(folder, CUDA_FILES, fill)


def fetch_cuda_headers(folder: Path) -> None:
    """Enough to compile and link against, and not to run."""

    def place(path: PurePosixPath) -> PurePosixPath | None:
        is_needed = "include" in path.parts or path.name.startswith("libcudart.")
        return place_as_installed(path) if is_needed else None

    def fill(new: Path, scratch: Path) -> None:
        wanted = ["--no-deps", RUNTIME, *fill_with_torch(new, scratch, ("nvidia-nccl",))]
        unpack(download("NCCL's headers", 220, wanted, scratch), new, place)

    make_once(folder, CUDA_FILES, fill)
