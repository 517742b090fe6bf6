"""However the ranks and their GPUs are laid out, the results are the CPU's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from answers import FRAGILE, NATIVE_EXAMPLES, ON_CPU, compare_with_cpu, example
from devices import PLAIN
from lab import BINARIES, digits, distance, weights
from traces import read_trace

ON_ONE_CPU = {"device": "cpu"}


def devices_in(trace):
    return {word for line in trace for word in line.split() if word.startswith("cuda:")}


@pytest.mark.parametrize("name", NATIVE_EXAMPLES)
@pytest.mark.parametrize("processes", [1, 2])
def test_the_examples(lab, name, processes):
    changes = [f"--processes={processes}", "--set=training.max_steps=8", "--set=launch.threads=1"]
    compare_with_cpu(lab, *example(name), *changes, within=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_four_ranks_take_a_gpu_each(lab, precision):
    experiment = digits(model=FRAGILE, training={"precision": precision, "epochs": 1})
    on_cpu = lab.run(experiment, *ON_CPU, "--processes=4")
    experiment["launch"] = {"threads": 1}
    result = lab.run(experiment)
    assert [devices_in(lab.trace(rank)) for rank in range(4)] == [{f"cuda:{n}"} for n in range(4)]
    assert distance(weights(result), weights(on_cpu)) < (1e-5 if precision == "fp32" else 2e-2)


def test_a_late_optimizer_class_weights_and_a_profile(lab):
    late = {"type": "adam", "match": "layers.0.*", "start": "3 steps", "eps": 1e-3}
    experiment = digits(
        optimizers={"sgd": {"match": "layers.1.*", "lr": 0.05}, "late": late},
        losses={"cross_entropy": {"weight": "balanced"}},
        training={"max_steps": 8},
    )
    on_cpu = lab.run(experiment, *ON_CPU)
    result = lab.run(experiment, "--processes=2", "--profile")
    assert distance(weights(result), weights(on_cpu)) < 1e-5
    assert '"backward"' in Path(result["run_dir"], "profile/rank-1.json").read_text()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_shards_give_the_same_bits_on_any_number_of_gpus(lab, precision):
    training = {"shards": 4, "max_steps": 6, "clip": {"norm": 0.1}, "precision": precision}
    experiment = digits(model=FRAGILE, training=training, launch={"bucket_mb": 0.0001})
    one, *others = (lab.run(experiment, f"--processes={count}") for count in [1, 2, 3, 4])
    for other in others:
        assert distance(weights(other), weights(one)) == 0
        assert other["metrics"] == one["metrics"]


@pytest.mark.parametrize("processes", [1, 2])
def test_a_process_with_two_gpus(lab, processes):
    tables = {"model": PLAIN, "training": {"clip": {"norm": 0.5}, "ema": 0.9}}
    on_cpu = lab.run(digits(**tables, launch=ON_ONE_CPU))
    result = lab.run(digits(**tables, launch={"gpus_per_process": 2, "processes": processes}))
    last = 2 * processes - 1
    assert devices_in(lab.trace(processes - 1)) == {f"cuda:{last - 1}", f"cuda:{last}"}
    assert distance(weights(result), weights(on_cpu)) < 1e-5
    torch.testing.assert_close(result["metrics"], on_cpu["metrics"], rtol=1e-4, atol=1e-4)


def test_losses_with_different_weights_and_a_rank_with_no_samples(lab):
    losses = {"cross_entropy": {"weight": [1.0] * 9 + [3.0]}, "triplet_margin": {}}
    training = {"batch_size": 3, "max_batches": 6, "clip": {"norm": 0.5, "p": 1}}
    experiment = digits(model=PLAIN, losses=losses, training=training, launch={"processes": 4})
    compare_with_cpu(lab, lab.write(experiment), within=1e-5)


def test_a_step_that_is_not_finite_is_skipped_as_on_the_cpu(lab):
    training = {"on_non_finite": "skip", "epochs": 1}
    experiment = digits(model=FRAGILE, training=training, launch={"processes": 2})
    faults = [{"hook": "step", "step": 3, "action": "nan", "rank": 1}]
    on_gpu, on_cpu = (lab.run(experiment, *it, faults=faults) for it in [[], ON_CPU])
    assert on_gpu["metrics"]["train"]["skipped"] > 0
    assert distance(weights(on_gpu), weights(on_cpu)) < 1e-5


def test_a_sum_that_overflows_a_parameters_own_type_is_caught(lab):
    model = {"python": f"{Path(__file__).with_name('models.py')}:Overflowing", "losses": ["loss"]}
    failure = lab.run(digits(model=model, launch={"processes": 2}), status="failed")["failure"]
    assert (failure["kind"], failure["step"]) == ("non_finite", 1)
    assert "half_sized" in failure["message"]


@pytest.mark.parametrize("flags", [[], ["--virtual-local-rank"]], ids=["plain", "virtual"])
def test_torchrun(lab, flags):
    experiment = digits(model=PLAIN)
    on_cpu = lab.run(experiment, *ON_CPU)
    del experiment["launch"]["processes"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *flags]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, "--no-python", BINARIES / "orchestrator", "run", lab.write(experiment)],
        cwd=lab.folder,
        env=os.environ | {"SIMULATED_GPU_TRACES": str(lab.folder), "TEST_FAULTS": "[]"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert distance(weights(json.loads(done.stdout)), weights(on_cpu)) < 1e-5
    assert devices_in(read_trace(lab.folder, 1)) == {"cuda:0" if flags else "cuda:1"}
