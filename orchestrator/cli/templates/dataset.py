import math
import random

import torch


class Rings:
    """Points on three rings. Anything with a length and items will do."""

    classes = ["inner", "middle", "outer"]

    def __init__(self, samples: int) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        ring, angle = index % 3, math.tau * index / self.samples
        # `random`, NumPy and torch are seeded for each sample, so this is repeatable.
        radius = ring + 0.5 + random.uniform(-0.2, 0.2)
        return torch.tensor([radius * math.cos(angle), radius * math.sin(angle)]), ring
