"""The same answers as PyTorch's, on any device and any number of processes."""

import csv
import json
from pathlib import Path

import torch
from lab import DEVICE, DIGITS, EXAMPLES, digits, distance, library, weights, write_floats
from networks import Perceptron
from torch import nn

ON_CPU = ["--set", "launch.device=cpu"]
FRAGILE = {"plugin": library("test_faults"), "width": 16}
# A bucket for each parameter, nearly.
SMALL_BUCKETS = {"bucket_mb": 0.0001, "deterministic": True}
# Each with its library, and the tables that name that.
NATIVE_EXAMPLES = {
    "digits": (None, []),
    "gan": ("gan", ["model", "data.train", "data.valid"]),
    "unet-3d": ("unet_3d", ["model", "data.train", "data.valid"]),
    "text": ("text_example", ["model", "data.train"]),
}


def against_pytorch(lab, optimizer, options, model=None, **launch):
    """The distance from PyTorch's weights on the CPU, after an epoch from the same start."""
    rows = list(csv.DictReader((DIGITS / "train.csv").open()))
    labels = torch.tensor([int(row.pop("label")) for row in rows])
    inputs = torch.tensor([[float(v) for k, v in row.items() if k != "name"] for row in rows])
    network = Perceptron()
    write_floats(lab.folder / "start.safetensors", network.state_dict())

    stepper = getattr(torch.optim, optimizer)(network.parameters(), **options)
    for x, y in zip(inputs.split(64), labels.split(64), strict=True):
        stepper.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        stepper.step()
    experiment = digits(
        model=model or {"type": "mlp", "hidden": [32], "weights": "start.safetensors"},
        data={"normalize": "none"},
        training={"epochs": 1, "shuffle": False, "batch_size": 32, "accumulate": 2},
        optimizers={optimizer.lower(): options},
        launch=launch,
    )
    experiment["training"]["clip"] = {"norm": 1.0}
    return distance(weights(lab.run(experiment)), network.state_dict())


def optimizers_match_pytorch(lab):
    gaps = {
        name: against_pytorch(lab, name, {"lr": 0.002, **options})
        for name, options in [
            ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
            ("AdamW", {"eps": 1e-6}),
            ("RMSprop", {"eps": 1e-4, "centered": True}),
            ("NAdam", {"eps": 1e-6}),
        ]
    }
    assert all(gap < 1e-5 for gap in gaps.values()), gaps
    return f"at most {max(gaps.values()):.0e} away"


def ranks_over_gloo_match_pytorch(lab):
    """On a GPU they share it."""
    options, launch = {"lr": 0.01, "momentum": 0.9}, {"backend": "gloo", **SMALL_BUCKETS}
    gaps = [against_pytorch(lab, "SGD", options, processes=each, **launch) for each in (2, 3)]
    assert all(gap < 1e-5 for gap in gaps), gaps
    return f"at most {max(gaps):.0e} away"


def half_precision_learns(lab):
    full, remarks = lab.run(digits()), []
    for precision in ["bf16", "fp16"]:
        half = lab.run(digits(training={"precision": precision}))
        accuracy = half["metrics"]["test"]["accuracy"]
        assert abs(accuracy - full["metrics"]["test"]["accuracy"]) < 0.03, half
        assert 1e-5 < distance(weights(half), weights(full)) < 0.3
        remarks.append(f"{precision} {accuracy:.3f}")
    return f"accuracy: fp32 {full['metrics']['test']['accuracy']:.3f}, {', '.join(remarks)}"


def gpu_a_one_rank_nccl_group_changes_no_bit(lab):
    plain = lab.run(digits(model=FRAGILE, launch=SMALL_BUCKETS))
    experiment = digits(model=FRAGILE, launch={"backend": "nccl", **SMALL_BUCKETS})
    through_nccl = lab.run(experiment, NCCL_DEBUG="INFO")
    assert "Init COMPLETE" in Path(through_nccl["run_dir"], "logs/rank-0.log").read_text()
    assert distance(weights(plain), weights(through_nccl)) == 0


def compare_with_cpu(lab, file, *arguments, within=1e-3):
    """Gives the log of the run on the GPU."""
    here = lab.command("run", file, *arguments, *ON_CPU)
    there = lab.command("run", file, *arguments, "--set", f"launch.device={DEVICE}")
    torch.testing.assert_close(there["metrics"], here["metrics"], rtol=within, atol=within)
    return Path(there["run_dir"], "logs/rank-0.log")


def gpu_losses_and_metrics_match_the_cpu(lab):
    metrics = {name: {} for name in ["accuracy", "f1", "auroc", "perplexity"]}
    losses = {"cross_entropy": {"weight": [1.0] * 9 + [3.0]}, "focal": {}, "triplet_margin": {}}
    handlers = {"hard_examples": {"k": 3}, "retrieval": {"k": [1]}}
    training = {"epochs": 1, "ema": 0.9, "log_grad_norm": "parameters"}
    experiment = digits(metrics=metrics, losses=losses, handlers=handlers, training=training)
    experiment["data"] |= {"valid": {"fraction": 0.2}, "task": "classification"}
    compare_with_cpu(lab, lab.write(experiment), within=5e-3)
    regression = {"task": "regression", "normalize_target": True}
    compare_with_cpu(lab, lab.write(digits(data=regression, metrics={"mae": {}, "r2": {}})))


def gpu_a_convnet_matches_the_cpu(lab):
    experiment = digits(model={"type": "convnet", "batch_norm": True}, metrics={})
    experiment |= {"data": {"train": lab.images(256)}, "optimizers": {"sgd": {"lr": 0.001}}}
    compare_with_cpu(lab, lab.write(experiment), within=5e-3)


def example(name):
    """The arguments that run one epoch of it, from its library."""
    crate, tables = NATIVE_EXAMPLES[name]
    changes = [f"--set={table}.plugin={library(crate)}" for table in tables]
    return [EXAMPLES / name / "experiment.toml", *changes, "--set=training.epochs=1"]


def the_examples_run(lab):
    for name in NATIVE_EXAMPLES:
        result = lab.command("run", *example(name), "--processes=1")
        assert result["objective"]["value"] is not None, result


def gpu_predictions_match_the_cpu(lab):
    run_dir = lab.run(digits())["run_dir"]

    def outputs(*arguments):
        lab.command("predict", run_dir, "--split=test", "--output=rows.jsonl", *arguments)
        rows = map(json.loads, (lab.folder / "rows.jsonl").read_text().splitlines())
        return {row["id"]: row["output"] for row in rows}

    torch.testing.assert_close(outputs(), outputs(*ON_CPU), rtol=1e-4, atol=1e-4)


CHECKS = [
    optimizers_match_pytorch,
    gpu_losses_and_metrics_match_the_cpu,
    ranks_over_gloo_match_pytorch,
    half_precision_learns,
    the_examples_run,
    gpu_a_one_rank_nccl_group_changes_no_bit,
    gpu_a_convnet_matches_the_cpu,
    gpu_predictions_match_the_cpu,
]
