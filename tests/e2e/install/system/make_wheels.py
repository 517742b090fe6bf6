"""Writes tiny wheels, laid out as PyTorch's and NVIDIA's are, into the given folder."""

import sys
import zipfile
from pathlib import Path

HEADER = "".join(
    f"#define TORCH_VERSION_{part} {number}\n"
    for part, number in [("MAJOR", 2), ("MINOR", 15), ("PATCH", 0)]
)
LIBRARIES = ["torch_cpu.so", "c10.so", "gomp.so.1", "torch_cuda.so", "c10_cuda.so"]
TORCH = {f"torch/lib/lib{name}": name * 10_000 for name in LIBRARIES} | {
    "torch/__init__.py": "raise SystemExit('it must not be imported')",
    "torch/version.py": "cuda: Optional[str] = '13.2'\n",
    "torch/include/torch/headeronly/version.h": HEADER,
}
WHEELS = [
    ("torch", "2.15.0", TORCH, ["triton", "cuda-toolkit==13.2.2", "nvidia-nccl-cu13==2.30.7"]),
    ("cuda_toolkit", "13.2.2", {}, ["nvidia-cuda-runtime"]),
    ("nvidia_cuda_runtime", "13.2.86", {"nvidia/cu13/lib/libcudart.so.13": ""}, []),
    ("nvidia_cuda_cupti", "13.2.86", {"nvidia/cu13/lib/libcupti.so.13": ""}, []),
    ("nvidia_nccl_cu13", "2.30.7", {"nvidia/nccl/lib/libnccl.so.2": ""}, []),
]

for name, version, files, requirements in WHEELS:
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in requirements)
    with zipfile.ZipFile(Path(sys.argv[1], f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
