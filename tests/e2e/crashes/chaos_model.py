"""The chaos test's model in Python: it draws, and has buffers, a frozen layer and its own state."""

import json
import os
import random
import time

import torch
from torch import nn

PAUSE_S = sum(fault["amount"] for fault in json.loads(os.environ["TEST_FAULTS"])) / 1000


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        frozen = nn.Linear(4, 8).requires_grad_(False)
        self.layers = nn.Sequential(frozen, nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
        self.register_buffer("shift", torch.zeros(()))
        self.calls = 0

    def forward(self, points):
        time.sleep(PAUSE_S)
        if self.training:
            self.calls += 1
            self.shift = self.shift / 2 + random.random() / self.calls
        return self.layers(points + self.shift)

    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, calls):
        self.calls = calls
