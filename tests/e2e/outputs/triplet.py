"""Write triplet.json: points, and PyTorch's triplet loss and gradient over all their triplets."""

import itertools
import json
from pathlib import Path

import torch

torch.manual_seed(0)
points = torch.randint(-8, 8, (7, 3)) / 4
labels = [0, 1, 2, 0, 1, 0, 2]
triplets = [
    (a, p, n)
    for a, p, n in itertools.permutations(range(7), 3)
    if labels[a] == labels[p] != labels[n]
]
weight = torch.tensor(1.0, requires_grad=True)
loss = torch.nn.functional.triplet_margin_loss(*(points * weight)[torch.tensor(triplets).T])
loss.backward()
expected = {
    "points": points.tolist(),
    "labels": labels,
    "loss": loss.item(),
    "gradient": weight.grad.item(),
}
Path(__file__).with_suffix(".json").write_text(json.dumps(expected) + "\n")
