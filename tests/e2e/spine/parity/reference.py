"""Writes the starting weights, and those after one epoch of digits in a plain PyTorch loop.

Run it from anywhere, with torch and safetensors installed.
"""

import csv
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
BATCH = 64  # of 1,437 samples, which leaves 29 for the last: uneven for 2 and for 3 processes

with open(HERE / "../../../../examples/digits/train.csv") as file:
    rows = [[float(cell) for cell in row[1:]] for row in list(csv.reader(file))[1:]]
table = torch.tensor(rows)
inputs, targets = table[:, :-1], table[:, -1].long()


class Mlp(nn.Module):
    def __init__(self, inputs=64):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 16), nn.Linear(16, 10)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x.flatten(1)).relu())


class ConvNet(Mlp):
    def __init__(self):
        super().__init__(inputs=4 * 4 * 4)
        self.convs = nn.ModuleList([nn.Conv2d(1, 4, 3, padding=1)])

    def forward(self, x):
        return super().forward(torch.max_pool2d(self.convs[0](x.view(-1, 1, 8, 8)).relu(), 2))


for network, rule, lr in [
    (Mlp, torch.optim.SGD, 0.01),
    (Mlp, torch.optim.Adam, 0.001),
    (Mlp, torch.optim.AdamW, 0.001),
    (ConvNet, torch.optim.SGD, 0.01),
]:
    torch.manual_seed(0)
    model, name = network(), network.__name__.lower()
    save_file(model.state_dict(), HERE / f"{name}-start.safetensors")
    optimizer = rule(model.parameters(), lr=lr)
    for x, y in zip(inputs.split(BATCH), targets.split(BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    save_file(model.state_dict(), HERE / f"{name}-{rule.__name__.lower()}.safetensors")
