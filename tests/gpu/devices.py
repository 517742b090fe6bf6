"""Which device is used, and moving between devices."""

import subprocess
import time
from pathlib import Path

from answers import FRAGILE, ON_CPU, SMALL_BUCKETS
from lab import HAS_GPU, digits, distance, step_lines, weights

PLAIN = FRAGILE | {"plain": True}


def gpu_the_variable_is_honoured(lab):
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    uuid = subprocess.check_output(query, text=True).split()[0]
    for variable in ["0", uuid, uuid[:12], "0,-1,1"]:
        result = lab.run(digits(launch={"processes": "auto"}), CUDA_VISIBLE_DEVICES=variable)
        assert result["world_size"] == 1
    for variable, processes in [("", 1), ("99", 1), ("0", 2)]:
        experiment = digits(launch={"processes": processes})
        lab.run(experiment, CUDA_VISIBLE_DEVICES=variable, status="invalid")


def gpu_only_the_worker_loads_the_driver(lab):
    hold = {"hook": "step", "step": 2, "action": "hold"}
    experiment = digits(model=FRAGILE, launch={"device": "auto"})
    supervisor = lab.start("run", lab.write(experiment), faults=[hold])
    while not (lab.folder / "held").exists() and supervisor.poll() is None:
        time.sleep(0.05)

    def has_driver(process):
        return "libcuda.so" in Path(f"/proc/{process}/maps").read_text()

    children = subprocess.check_output(["pgrep", "-P", str(supervisor.pid)], text=True).split()
    found = (has_driver(supervisor.pid), [has_driver(child) for child in children])
    (lab.folder / "released").touch()
    lab.finish(supervisor)
    assert found == (False, [True]), found


def gpu_a_checkpoint_resumes_on_the_other_device(lab):
    experiment = digits(model=PLAIN, optimizers={"adam": {"eps": 1e-6}}, training={"log_every": 10})
    unbroken = weights(lab.run(experiment))
    fault = {"hook": "step", "step": 30, "action": "error"}
    for first, second in [([], ON_CPU), (ON_CPU, ["--set", "launch.device=cuda"])]:
        failed = lab.run(experiment, *first, faults=[fault], status="failed")
        resumed = lab.command("resume", failed["run_dir"], *second)
        assert distance(weights(resumed), unbroken) < 1e-4
        on_gpu = ["gpu_memory_mb" in line["metrics"] for line in step_lines(resumed)]
        assert on_gpu == [not first] * 2 + [bool(first)] * 2, on_gpu


def gpu_a_model_places_its_own_layers(lab):
    """With one GPU, the CPU stands in for a second."""
    together = weights(lab.run(digits(model=PLAIN)))
    for launch in [{}, {"processes": 2, "backend": "gloo", **SMALL_BUCKETS}]:
        apart = lab.run(digits(model=PLAIN | {"last_on_cpu": True}, launch=launch))
        assert distance(weights(apart), together) < 1e-4


def gpu_tf32_changes_the_last_digits(lab):
    exact, fast = (weights(lab.run(digits(launch={"tf32": each}))) for each in [False, True])
    assert 0 < distance(exact, fast) < 0.05, distance(exact, fast)


def doctor_finds_nothing_wrong(lab):
    found = {check["name"]: check["found"] for check in lab.command("doctor")["checks"]}
    assert ("nccl" if HAS_GPU else "gloo") in found["collective"], found
    return "; ".join(found[name] for name in ["driver", "devices", "collective"] if name in found)


CHECKS = [
    doctor_finds_nothing_wrong,
    gpu_the_variable_is_honoured,
    gpu_a_checkpoint_resumes_on_the_other_device,
    gpu_a_model_places_its_own_layers,
    gpu_only_the_worker_loads_the_driver,
    gpu_tf32_changes_the_last_digits,
]
