"""The one library that is compiled against CUDA: c10d's NCCL backend behind a C function."""

import hashlib
from pathlib import Path

import libtorch
from tools import cache_folder, compile_cpp, make_once, say
from wheels import download, unpack

LIBRARY = "liborchestrator_nccl.so"
SOURCE = Path(__file__).with_suffix(".cpp")
# libtorch's headers name these types, which the shim never uses. The real headers come only with
# 700 MB of libraries.
STAND_INS = {
    "cublas_v2.h": "typedef struct cublasContext* cublasHandle_t; enum cublasStatus_t {};",
    "cublasLt.h": "typedef struct cublasLtContext* cublasLtHandle_t;",
    "cusparse.h": "typedef struct cusparseContext* cusparseHandle_t; enum cusparseStatus_t {};",
    "cusolverDn.h": "typedef struct cusolverDnContext* cusolverDnHandle_t;",
    "cusolver_common.h": "enum cusolverStatus_t {};",
}


def build(torch: Path, folder: Path) -> None:
    """Compile the NCCL library against a PyTorch that has NVIDIA's wheels beside it."""

    def fill(new: Path, scratch: Path) -> None:
        wanted = [f"nvidia-cuda-{name}=={libtorch.CUDA_VERSION}" for name in ["crt", "cccl"]]
        wheels = download("CUDA's headers", 4, ["--no-deps", *wanted], scratch)
        unpack(wheels, scratch, libtorch.place_as_installed)
        for name, text in STAND_INS.items():
            (scratch / name).write_text(f"#pragma once\n{text}\n")
        nvidia = torch.resolve().parent / "nvidia"
        includes = [scratch, *nvidia.glob("*/include"), *scratch.glob("nvidia/*/include")]
        say("compiling the NCCL library, once (about a minute)")
        compile_cpp(
            torch,
            *["-O1", "-shared", "-DUSE_C10D_NCCL", "-DUSE_DISTRIBUTED"],
            *(f"-I{each}" for each in includes),
            *(SOURCE, "-o", new / LIBRARY),
            # Without this, a symbol that libtorch lacks would first be missed on a GPU.
            "-Wl,--no-undefined",
            *[f"-L{torch}/lib", *(f"-l{name}" for name in libtorch.LINKED)],
            *nvidia.glob("*/lib/libcudart.so.*"),
        )

    make_once(folder, [LIBRARY], fill)


def cache_folder_for(version: str) -> Path:
    inputs = [SOURCE, Path(__file__)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in inputs)).hexdigest()
    return cache_folder() / f"nccl-{version}-{digest[:16]}"


def build_without_cuda() -> Path:
    """Compile and link the NCCL library on a machine with neither a GPU nor CUDA."""
    headers = cache_folder() / f"cuda-headers-{libtorch.VERSION}"
    folder = cache_folder_for(libtorch.VERSION)
    libtorch.fetch_cuda_headers(headers)
    build(headers / "torch", folder)
    say(f"compiled and linked: {folder / LIBRARY}")
    return folder / LIBRARY
