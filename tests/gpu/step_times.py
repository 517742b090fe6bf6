"""Step times beside plain PyTorch's, with equal work.

Both sides have the same network, precision and fused AdamW, and take their batches from the host's
memory through the same number of loaders. Without a real GPU the work is tiny and has no verdict.
"""

import statistics
import time

import networks
import torch
from lab import digits, in_python, step_lines
from torch import nn

IS_REAL = torch.cuda.is_available()
DEVICE = "cuda" if IS_REAL else "cpu"
REPEATS = 3 if IS_REAL else 1
LOADERS = 4 if IS_REAL else 1


def ours(lab, experiment, batch, steps):
    """The first third of the steps warms up, here and in `plain`."""
    experiment["training"] = experiment["training"] | {"log_every": steps // 3}
    experiment["training"] |= {"epochs": 1, "max_steps": steps, "batch_size": batch}
    first, *_, last = step_lines(lab.run(experiment))
    return (last["time"] - first["time"]) / (last["step"] - first["step"])


def plain(model, batches, steps, is_half):
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def now():
        if IS_REAL:
            torch.cuda.synchronize()
        return time.perf_counter()

    for step, batch in enumerate(batches):
        if step == steps // 3:
            start = now()
        x, y = (each.to(DEVICE, non_blocking=True) for each in batch)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_half):
            loss = nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
    return (now() - start) / (steps - steps // 3)


def judge(run_ours, run_plain, goal):
    pairs = []
    for _ in range(REPEATS):
        pairs.append((run_ours(), run_plain()))
        torch.cuda.empty_cache()
    mine, theirs = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
    remark = f"{mine:.3f} ms, PyTorch {theirs:.3f} ms: {theirs / mine:.2f} times as fast"
    assert not IS_REAL or theirs / mine >= goal, f"{remark}, and the goal is {goal}"
    return remark


def time_the_mlp(lab):
    batch, steps = 64, 2400 if IS_REAL else 30
    experiment = digits(model={"type": "mlp", "hidden": [128]}, optimizers={"adamw": {}})
    experiment |= {"data": {"train": lab.images(batch * steps)}, "metrics": {}}
    images, labels = torch.rand(batch * steps, 784), torch.randint(10, [batch * steps])

    def batches():
        for chosen in torch.randperm(len(labels)).split(batch):
            pair = (each.index_select(0, chosen) for each in (images, labels))
            yield [each.pin_memory() if IS_REAL else each for each in pair]

    def run_plain():
        model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
        return plain(model, batches(), steps, is_half=False)

    return judge(lambda: ours(lab, experiment, batch, steps), run_plain, goal=2)


def time_in_python(lab, name, arguments, batch, **noise):
    steps = 90 if IS_REAL else 3
    noise["length"] = batch * steps
    experiment = digits(
        model=in_python(name, **arguments),
        losses={"cross_entropy": {"class_dim": -1}},
        metrics={},
        optimizers={"adamw": {}},
        training={"precision": "bf16"},
        launch={"loaders": LOADERS},
    ) | {"data": {"train": in_python("Noise", **noise)}}

    def run_plain():
        options = {"shuffle": True, "num_workers": LOADERS, "pin_memory": IS_REAL}
        batches = torch.utils.data.DataLoader(networks.Noise(**noise), batch, **options)
        return plain(getattr(networks, name)(**arguments), batches, steps, is_half=True)

    return judge(lambda: ours(lab, experiment, batch, steps), run_plain, goal=1)


def time_resnet_50(lab):
    width, side, batch = (64, 224, 128) if IS_REAL else (2, 64, 2)
    noise = {"shape": [side, side, 3], "values": 256, "target_shape": [], "classes": 1000}
    return time_in_python(lab, "ResNet50", {"width": width}, batch, **noise)


def time_gpt_2(lab):
    width, words, tokens, batch = (768, 50304, 1024, 8) if IS_REAL else (24, 50, 8, 2)
    noise = {"shape": [tokens], "values": words, "target_shape": [tokens], "classes": words}
    return time_in_python(lab, "Gpt2", {"width": width, "words": words}, batch, **noise)


CHECKS = [time_the_mlp, time_resnet_50, time_gpt_2]
