"""Step times beside PyTorch's: the same networks, fused Adam, and batches from host memory."""

import json
import statistics
import time
from pathlib import Path

import torch
from lab import DEVICE, HAS_GPU, digits
from torch import nn

REPEATS = 3 if HAS_GPU else 1
# Name, channels, batch size, precision and steps. The first tenth of the steps warms up.
WORK = [("mlp", [], 64, "fp32", 2000)]
if HAS_GPU:
    WORK += [("convnet", [32, 64], 128, "fp32", 1000), ("convnet", [256, 512], 1024, "bf16", 150)]


def ours(lab, data, name, channels, batch, precision, steps):
    model = {"type": name, "hidden": [128]} | ({"channels": channels} if channels else {})
    training = {"max_steps": steps, "batch_size": batch, "precision": precision}
    experiment = digits(model=model, metrics={}, optimizers={"adam": {}})
    experiment |= {"data": {"train": data}, "training": training | {"log_every": steps // 10}}
    lines = Path(lab.run(experiment)["run_dir"], "metrics.jsonl").read_text().splitlines()
    first, *_, last = (each for each in map(json.loads, lines) if each["scope"] == "step")
    return (last["time"] - first["time"]) / (last["step"] - first["step"])


def pytorch(images, labels, channels, batch, precision, steps):
    layers, width, side = [], 1, 28
    for outputs in channels:
        layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        width, side = outputs, side // 2
    layers += [nn.Flatten(), nn.Linear(width * side * side, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def now():
        if HAS_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()

    def send(tensor):
        return tensor.pin_memory().to(DEVICE, non_blocking=True) if HAS_GPU else tensor

    for step, chosen in enumerate(torch.randint(len(labels), (steps, batch))):
        if step == steps // 10:
            start = now()
        x, y = (send(each.index_select(0, chosen)) for each in (images, labels))
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16"):
            loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return (now() - start) / (steps - steps // 10)


def step_times(lab):
    count = 160_000 if HAS_GPU else 10_000
    data, lines = lab.images(count), []
    images, labels = torch.rand(count, 1, 28, 28), torch.randint(10, (count,))
    for name, *work in WORK:
        pairs = [
            (ours(lab, data, name, *work), pytorch(images, labels, *work)) for _ in range(REPEATS)
        ]
        mine, theirs = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
        lines.append(f"\n  {name} {work[:3]}: {mine:.3f} ms, PyTorch {theirs:.3f} ms")
    return "".join(lines)
