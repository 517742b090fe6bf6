"""Runs the GPU checks, or without a GPU those that the CPU can take.

    python3 check.py [WORD...]

With words, only the checks whose names hold one of them. `make gpu-bundle` packs all that it needs
beside an NVIDIA driver and PyTorch.
"""

import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import answers
import crashes
import devices
import step_times
import torch
from lab import HAS_GPU, Lab

# These need the GPU to themselves.
ALONE = [crashes.out_of_memory_saves_every_step, step_times.step_times]
TOGETHER = answers.CHECKS + devices.CHECKS + crashes.CHECKS


def attempt(check, folder):
    if check.__name__.startswith("gpu_") and not HAS_GPU:
        outcome, remark = "skipped", "there is no GPU"
    else:
        start = time.monotonic()
        try:
            outcome, remark = "passed", check(Lab(folder)) or ""
        except Exception:
            outcome, remark = "FAILED", traceback.format_exc(limit=-3)
        remark = f"({time.monotonic() - start:.0f} s) {remark}"
    print(f"{outcome} {check.__name__} {remark}\n", end="", flush=True)
    return outcome


def main():
    def chosen(checks):
        words = sys.argv[1:] or [""]
        return [check for check in checks if any(word in check.__name__ for word in words)]

    print(
        f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if HAS_GPU else 'the CPU'}"
    )
    torch.set_num_threads(1)
    at_once = max(1, len(os.sched_getaffinity(0)) // 2)
    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(at_once) as pool:
            outcomes = list(pool.map(lambda check: attempt(check, folder), chosen(TOGETHER)))
        outcomes += [attempt(check, folder) for check in chosen(ALONE)]
    print(", ".join(f"{outcomes.count(each)} {each}" for each in ["passed", "FAILED", "skipped"]))
    sys.exit("FAILED" in outcomes or "passed" not in outcomes)


if __name__ == "__main__":
    main()
