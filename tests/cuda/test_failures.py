"""A GPU's own ways to fail cost no completed step, and are named."""

import re
import shlex
from pathlib import Path

import pytest
from answers import FRAGILE
from lab import digits, distance, step_lines, weights
from traces import count

# The first kernel of the fragile model's step, in training alone.
FORWARD = "kernel native_dropout on"


def short(**tables):
    """Without snapshots, only the worker's own state can be saved."""
    training = {"max_steps": 3} | tables.pop("training", {})
    experiment = digits(model=FRAGILE, training=training, **tables)
    del experiment["data"]["test"]
    return {"checkpoint": {"snapshots": False}} | experiment


def in_second_step(trace, *starts):
    """The numbers of the lines with those starts, from its forward pass to the third step's."""
    # The dry run comes first.
    _, _, second, third = (at for at, line in enumerate(trace) if line.startswith(FORWARD))
    return range(count(trace[:second], *starts) + 1, count(trace[:third], *starts) + 1)


@pytest.mark.parametrize(
    "tables",
    [
        {"optimizers": {"adamw": {}}, "training": {"clip": {"norm": 0.1}, "ema": 0.9}},
        # The second runs out after the first has taken what it needs; the norm is frozen.
        {"optimizers": {"rmsprop": {"match": "first.*"}, "adadelta": {"match": "last.*"}}},
        {"optimizers": {"nadam": {}}, "launch": {"processes": 2}},
    ],
    ids=["adamw", "two_optimizers", "two_ranks"],
)
def test_running_out_at_any_allocation_loses_no_completed_step(lab, tables):
    experiment = lab.write(short(**tables))
    unbroken = weights(lab.command("run", experiment))
    allocations, saved = in_second_step(lab.trace(), "allocate"), {}
    for number in allocations:
        gpu = {"rank": 0, "out_of_memory": number}
        failed = lab.command("run", experiment, gpu=gpu, status="failed")
        failure = failed["failure"]
        assert "CUDA out of memory" in failure["message"], failure
        # A peer may have finished the step in which this rank's update ran out.
        assert failure["saved_step"] >= max(1, failure["step"] - 1), (number, failure)
        first = saved.setdefault(failure["saved_step"], failed)
        for file in ["model.safetensors", "optimizer.safetensors"]:
            ours, theirs = (Path(it["checkpoints"]["last"], file) for it in [failed, first])
            assert ours.read_bytes() == theirs.read_bytes(), (number, file)
    assert len(allocations) > 20 and sorted(saved) == [1, 2]
    for failed in saved.values():
        assert distance(weights(lab.command("resume", failed["run_dir"])), unbroken) == 0


@pytest.mark.parametrize("name", ["sgd", "adam", "adamax", "radam", "adagrad", "asgd", "rprop"])
def test_no_update_allocates_once_it_has_changed_a_tensor(lab, name):
    lab.run(short(optimizers={name: {"lr": 0.01}}, training={"max_steps": 7}))
    trace = lab.trace()
    last_backward = max(at for at, line in enumerate(trace) if line.startswith("kernel mm"))
    rest = trace[trace.index("wait", last_backward) :]
    update = rest[next(at for at, line in enumerate(rest) if line.startswith("kernel")) :]
    assert count(update, "kernel _f") > 0 and count(update, "allocate") == 0


def test_the_advice_after_running_out_lets_the_run_finish(lab):
    model = {"type": "convnet", "channels": [16, 32]}
    experiment = digits(model=model, training={"batch_size": 256, "max_steps": 2, "log_every": 1})
    experiment["data"] = {"train": lab.images(512)}
    roomy, tight = lab.run(experiment), {"memory_mb": 12}
    assert step_lines(roomy)[0]["metrics"]["gpu_memory_mb"] > 24

    failed = lab.run(experiment, gpu=tight, status="failed")
    [flags] = re.findall("`(--set .*)` keeps .* should fit", failed["failure"]["message"])
    resumed = lab.command("resume", failed["run_dir"], *shlex.split(flags), gpu=tight)
    assert distance(weights(resumed), weights(roomy)) < 1e-5
    # Nor is it needlessly small.
    assert step_lines(resumed)[0]["metrics"]["gpu_memory_mb"] > 12 / 3


def test_an_assertion_in_any_kernel_is_named_and_the_snapshot_is_saved(lab):
    experiment = lab.write(short() | {"checkpoint": {"every": "1 step"}})
    unbroken = weights(lab.command("run", experiment))
    for number in in_second_step(lab.trace(), "kernel", "upload", "download")[::2]:
        failed = lab.command("run", experiment, gpu={"assert": number}, status="failed")
        failure = failed["failure"]
        assert failure["kind"] == "error" and "device-side assert" in failure["message"], number
        assert failure["saved_step"] >= 1, failure
    assert distance(weights(lab.command("resume", failed["run_dir"])), unbroken) == 0


def test_a_peer_saves_every_step_when_one_rank_loses_its_context(lab):
    experiment = lab.write(short(launch={"processes": 2}))
    unbroken = weights(lab.command("run", experiment))
    number = in_second_step(lab.trace(1), "kernel", "upload", "download", "collective")[3]
    failed = lab.command("run", experiment, gpu={"rank": 1, "assert": number}, status="failed")
    assert (failed["failure"]["rank"], failed["failure"]["saved_step"]) == (1, 1), failed
    assert distance(weights(lab.command("resume", failed["run_dir"])), unbroken) == 0


def test_a_collective_that_never_ends_holds_up_no_save(lab):
    experiment = lab.write(short(launch={"processes": 2, "stall_timeout": "3s"}))
    unbroken = weights(lab.command("run", experiment))
    number = in_second_step(lab.trace(), "collective")[0]
    failed = lab.command("run", experiment, gpu={"hang": number}, status="failed")
    assert (failed["failure"]["kind"], failed["failure"]["saved_step"]) == ("stall", 1), failed
    assert "abort" in lab.trace()
    assert distance(weights(lab.command("resume", failed["run_dir"])), unbroken) == 0


def test_a_slow_start_of_nccl_is_no_stall(lab):
    lab.run(short(launch={"processes": 2, "stall_timeout": "3s"}), gpu={"nccl_start_ms": 5000})
