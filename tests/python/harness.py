"""A test's folder, its commands, and the plain PyTorch loop that they are compared with."""

import json
import os
import subprocess
from pathlib import Path

import torch
from orchestrator._commands import entries
from safetensors.torch import load_file

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
BINARIES = Path(os.environ.get("ORCHESTRATOR_TEST_BINARIES", TARGET / "debug"))
# Only a test that is failing waits this long.
PATIENCE = 600
# As the runs have, whose bits are compared with this process's.
torch.set_num_threads(1)


def part(name, file="parts.py", **args):
    return {"python": f"{HERE / file}:{name}", "args": args}


def merged(base, changes):
    """Tables merge one level deep, and `None` takes one away."""
    both = {key: {**base[key], **it} for key, it in changes.items() if key in MERGED and it}
    return {**base, **changes, **both}


MERGED = ["training", "launch"]
# Three steps an epoch, the last of three samples, which two processes share unevenly.
BASE = {
    "model": part("Net"),
    "data": {"train": part("Points", count=19), "valid": part("Points", count=7, first=100)},
    "training": {"epochs": 2, "batch_size": 8, "shuffle": False, "log_every": 1},
    "losses": {"cross_entropy": {}},
    "optimizers": {"sgd": {"lr": 0.1, "momentum": 0.9}},
    "launch": {"threads": 1},
}


class Finished:
    def __init__(self, process):
        self.stderr, self.json = process.stderr, json.loads(process.stdout)
        self.failure, self.metrics = self.json.get("failure"), self.json.get("metrics")

    @property
    def last(self):
        return Path(self.json["checkpoints"]["last"])

    def weights(self):
        files = [self.last / "model.safetensors", *self.last.glob("frozen.safetensors")]
        return {name: it for file in files for name, it in load_file(file).items()}

    def records(self, phase=None, scope=None):
        lines = Path(self.json["run_dir"], "metrics.jsonl").read_text().splitlines()
        records = [{**json.loads(line), "time": None} for line in lines]
        return [
            it for it in records if phase in (None, it["phase"]) and scope in (None, it["scope"])
        ]

    def series(self, phase, scope, name):
        return [record["metrics"][name] for record in self.records(phase, scope)]

    def assert_same_bits(self, other):
        assert self.records() == other.records()
        assert_close(self.weights(), other.weights(), 0)
        assert_close(*(load_file(it.last / "optimizer.safetensors") for it in [self, other]), 0)


class Lab:
    def __init__(self, folder):
        self.folder = folder

    def write(self, **tables):
        (self.folder / "experiment.toml").write_text("\n".join(entries(merged(BASE, tables))))

    def command(self, *arguments, code=0, fault=""):
        process = subprocess.run(
            [BINARIES / "orchestrator", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "TEST_FAULT": fault, "ORCHESTRATOR_DATA_CACHE": "data-cache"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert process.returncode == code, process.stderr + process.stdout
        return Finished(process)

    def run(self, processes=1, *, name=None, code=0, fault="", **tables):
        self.write(**tables)
        folder = ["--run-dir", name] if name else []
        arguments = ["run", "experiment.toml", "--processes", processes, *folder]
        return self.command(*arguments, code=code, fault=fault)

    def refused(self, *words, **tables):
        refused = self.run(code=2, **tables)
        assert_says(refused.failure["message"], *words)
        return refused


def assert_says(text, *words):
    for word in words:
        assert word in text, f"`{word}` is not in:\n{text}"


def assert_close(ours, theirs, tolerance=1e-5):
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=tolerance, atol=tolerance)


def in_batches(dataset, size, collate=torch.utils.data.default_collate):
    return list(torch.utils.data.DataLoader(dataset, size, collate_fn=collate))


def cross_entropy(module, batch):
    return torch.nn.functional.cross_entropy(module(batch[0]), batch[1])


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def plain_loop(module, batches, loss_of=cross_entropy, optimizer=sgd, epochs=2, clip=None):
    """Trains `module` as it is, and gives each step's loss."""
    optimizer = optimizer([it for it in module.parameters() if it.requires_grad])
    losses = []
    for batch in batches * epochs:
        optimizer.zero_grad()
        loss = loss_of(module, batch)
        loss.backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(module.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    return losses
