import torch
from torch import nn


class Net(nn.Module):
    """Any module will do. It is called with the experiment's `args`."""

    def __init__(self, hidden: int, inputs: int = 2, classes: int = 3) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, classes)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(points).relu())
