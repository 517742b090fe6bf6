"""The first-party models, sized by their weights. `export` copies this file."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

Weights = dict[str, torch.Tensor]


def shapes(weights: Weights, prefix: str) -> Iterator[torch.Size]:
    for index in range(len(weights)):
        if (weight := weights.get(f"{prefix}.{index}.weight")) is not None:
            yield weight.shape


class Mlp(nn.Module):
    def __init__(self, weights: Weights, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(it[1], it[0]) for it in shapes(weights, "layers"))
        self.dropout = nn.Dropout(dropout)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        values = input.reshape(len(input), -1)
        for layer in self.layers[:-1]:
            values = self.dropout(layer(values).relu())
        return self.layers[-1](values)


class ConvNet(Mlp):
    def __init__(self, weights: Weights, dropout: float, image: list[int] | None) -> None:
        super().__init__(weights, dropout)
        convs = (nn.Conv2d(it[1], it[0], 3, padding=1) for it in shapes(weights, "convs"))
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(nn.BatchNorm2d(it[0]) for it in shapes(weights, "norms"))
        self.image = image

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        values = input.reshape(len(input), -1, *(self.image or input.shape)[-2:])
        for index, conv in enumerate(self.convs):
            values = self.norms[index](conv(values)) if self.norms else conv(values)
            values = functional.max_pool2d(values, 2).relu()
        return super().forward(values)
