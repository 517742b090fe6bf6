from collections.abc import Iterable

import torch


class SignDescent(torch.optim.Optimizer):
    """Moves each value by `lr`, against the sign of its averaged gradient."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, momentum: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                # Checkpoints keep whatever is in `self.state`.
                state = self.state[parameter]
                average = state.setdefault("average", torch.zeros_like(parameter))
                average.lerp_(parameter.grad, 1 - group["momentum"])
                parameter.detach().sub_(average.sign(), alpha=group["lr"])
