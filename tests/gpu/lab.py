"""Running the bundle's binaries against the PyTorch that runs this script."""

import json
import os
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
# In the bundle, or else in a checkout.
EXAMPLES = (HERE if (HERE / "examples").exists() else HERE.parents[1]) / "examples"
BINARIES = Path(os.environ.get("ORCHESTRATOR_TEST_BINARIES", HERE / "bin"))
DIGITS = EXAMPLES / "digits"
HAS_GPU = "SIMULATED_GPU_LIBRARY" in os.environ or torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
DTYPES = {"F32": torch.float32, "F64": torch.float64, "I64": torch.int64}


def library(name):
    return str(BINARIES / f"lib{name}.so")


def in_python(name, **arguments):
    return {"python": f"{HERE}/networks.py:{name}", "args": arguments}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


def read_tensors(path):
    raw = bytearray(Path(path).read_bytes())
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)

    def read(info):
        first, last = (start + offset for offset in info["data_offsets"])
        return torch.frombuffer(raw[first:last], dtype=DTYPES[info["dtype"]]).view(info["shape"])

    return {name: read(info) for name, info in header.items()}


def write_floats(path, tensors):
    header, body = {}, b""
    for name, tensor in tensors.items():
        data = struct.pack(f"<{tensor.numel()}f", *tensor.flatten().tolist())
        span = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": span}
        body += data
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def weights(result):
    return read_tensors(Path(result["checkpoints"]["last"], "model.safetensors"))


def step_lines(result):
    lines = Path(result["run_dir"], "metrics.jsonl").read_text().splitlines()
    return [each for each in map(json.loads, lines) if each["scope"] == "step"]


def distance(first, second):
    """The largest difference between two sets of tensors; NaN if either has one."""
    assert first.keys() == second.keys(), (first.keys(), second.keys())
    gaps = [(first[name].double() - second[name].double()).abs().max() for name in first]
    return torch.stack(gaps).max().item()


def digits(**tables):
    """An experiment on the digits, on one process. Each argument adds to a table."""
    data = {"target": "label", "id": "name", "normalize": "standard"}
    data |= {split: {"path": str(DIGITS / f"{split}.csv")} for split in ["train", "test"]}
    experiment = {
        "model": {"type": "mlp", "hidden": [32]},
        "data": data,
        "training": {"epochs": 2, "batch_size": 64},
        "metrics": {"accuracy": {}},
        "optimizers": {"sgd": {"lr": 0.05, "momentum": 0.9}},
        "launch": {"device": DEVICE, "processes": 1, "threads": 1},
    }
    for name, table in tables.items():
        is_whole = name in ("model", "optimizers", "metrics")
        experiment[name] = table if is_whole else experiment.get(name, {}) | table
    return experiment


class Lab:
    """One check's folder."""

    def __init__(self, parent):
        self.folder = Path(tempfile.mkdtemp(dir=parent))

    def start(self, *arguments, faults=(), **variables):
        own = {"ORCHESTRATOR_LIBTORCH": torch.__path__[0], "ORCHESTRATOR_PYTHON": sys.executable}
        environment = own | os.environ | variables
        environment["TEST_FAULTS"] = json.dumps([{"plugin": "model", **each} for each in faults])
        command = [BINARIES / "orchestrator", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=environment, **pipes)

    def finish(self, process, status="completed"):
        try:
            output, errors = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            process.kill()
            raise AssertionError(f"it hangs:\n{process.communicate()[1][-2000:]}") from None
        result = json.loads(output or "null")
        assert status is None or result and result["status"] == status, errors[-2500:]
        return result

    def command(self, *arguments, status="completed", **options):
        return self.finish(self.start(*arguments, **options), status)

    def write(self, experiment):
        file = Path(tempfile.mkstemp(".toml", "experiment-", self.folder)[1])
        file.write_text("".join(f"{name} = {toml(table)}\n" for name, table in experiment.items()))
        return file

    def run(self, experiment, *arguments, **options):
        return self.command("run", self.write(experiment), *arguments, **options)

    def images(self, count):
        """Random pictures with Fashion-MNIST's shape, as a split."""
        draw = random.Random(0)
        pixels, labels = draw.randbytes(count * 784), bytes(draw.choices(range(10), k=count))
        (self.folder / "x-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
        (self.folder / "y-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)
        return {"path": "x-ubyte", "labels": "y-ubyte"}
