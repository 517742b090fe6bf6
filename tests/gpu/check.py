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
import hosted
import step_times
import torch
from lab import HAS_GPU, Lab

# The most telling come first, since the machine may not be at hand for long.
FIRST = [
    devices.doctor_finds_nothing_wrong,
    answers.optimizers_match_pytorch,
    hosted.a_python_model_matches_pytorch,
    crashes.gpu_two_ranks_over_nccl_match_one,
    crashes.gpu_a_lost_context_falls_back_on_the_snapshot,
    crashes.gpu_a_failed_peer_aborts_nccl,
]
TOGETHER = [
    *dict.fromkeys(FIRST + hosted.CHECKS + answers.CHECKS + crashes.CHECKS + devices.CHECKS)
]
# These need the GPU to themselves.
ALONE = [crashes.out_of_memory_saves_every_step, *step_times.CHECKS]
NEED_HARDWARE = [
    devices.gpu_only_the_worker_loads_the_driver,
    devices.gpu_tf32_changes_the_last_digits,
]


def simulated():
    return [check for check in TOGETHER + ALONE if check not in NEED_HARDWARE]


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
