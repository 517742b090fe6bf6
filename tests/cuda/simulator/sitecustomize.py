"""Puts a worker that Python hosts on the simulated device.

Python's torch is linked against the real CUDA half. The simulator is loaded after that and takes
its place in libtorch; the functions of `torch.cuda` that ask the driver directly are replaced here.
"""

import ctypes
import importlib.util
import os
from pathlib import Path


def simulate():
    libraries = Path(importlib.util.find_spec("torch").origin).with_name("lib")
    for name in ["libtorch_global_deps.so", "libtorch_cuda.so"]:
        ctypes.CDLL(libraries / name, ctypes.RTLD_GLOBAL)
    ctypes.CDLL(os.environ["SIMULATED_GPU_LIBRARY"], ctypes.RTLD_GLOBAL)
    import torch

    def exchange_device(index):
        before = torch.accelerator.current_device_index()
        if index >= 0:
            torch.accelerator.set_device_index(index)
        return before

    torch.cuda._initialized = True
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = torch._C._accelerator_deviceCount = lambda: 4
    torch.cuda.current_device = torch.accelerator.current_device_index
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = exchange_device
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.manual_seed_all = lambda seed: None


if "RANK" in os.environ:
    simulate()
