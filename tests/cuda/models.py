"""Models in Python that only the simulator's tests need."""

import os

import torch


class Sigmoid(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 2)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        # The first call is the dry run's.
        is_spoilt = "SPOIL" in os.environ and self.calls > 2
        return super().forward(x).sigmoid().clamp_min(7 if is_spoilt else 0)


class Masked(torch.nn.Linear):
    def __init__(self, is_changing):
        super().__init__(64, 10)
        self.is_changing = is_changing
        self.register_buffer("mask", torch.zeros(100_000))

    def forward(self, x):
        if self.is_changing and self.training:
            self.mask += 1
        return super().forward(x)


class Overflowing(torch.nn.Linear):
    """Each rank's share of one gradient fits float16, and their sum doesn't."""

    def __init__(self):
        super().__init__(64, 10)
        self.half_sized = torch.nn.Parameter(torch.zeros(1, dtype=torch.half))

    def forward(self, x):
        output = super().forward(x)
        return {"output": output, "loss": self.half_sized.float().sum() * 8e4 + output.mean()}


def logging_module():
    """Lightning takes seconds to import, which the other model is spared."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(64, 10)

        def training_step(self, batch):
            loss = torch.nn.functional.cross_entropy(self.layer(batch[0].float()), batch[1])
            self.log("twice", 2 * loss)
            return loss

    return Module()
