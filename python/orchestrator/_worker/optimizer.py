"""A `torch.optim.Optimizer`, with the schedulers that a LightningModule may bring."""

import inspect
import json
from typing import Any, NamedTuple, Self

import torch

from . import naming, seeding
from .decoding import decode
from .encoding import encode
from .failures import Refused
from .host import Table
from .weights import Named, Pinned


class Schedule(NamedTuple):
    scheduler: Any
    interval: str
    frequency: int
    # The metric that it follows, if it is `ReduceLROnPlateau`.
    monitor: str | None


class Optimizer:
    def __init__(self, optimizer: Any, named: Named, schedules: list[Schedule] | None) -> None:
        """`named` are in the order of their gradients. With `schedules`, it sets its own rate."""
        if not isinstance(optimizer, torch.optim.Optimizer):
            kind = type(optimizer).__name__
            raise Refused("", f"it gives a {kind}, and not a torch.optim.Optimizer")
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            kind = type(optimizer).__name__
            raise Refused("", f"{kind} needs a closure, and the loop computes a gradient only once")
        self.optimizer, self.schedules = optimizer, schedules
        self.parameters = [it for _, it in named]
        self.pinned = Pinned(named)
        names = {id(it): name for name, it in named}
        listed = (it for group in optimizer.param_groups for it in group["params"])
        self.names = [names.get(id(it), str(index)) for index, it in enumerate(listed)]
        self.first_settings = self.settings()
        self.updates = 0
        # Each group's rate, as a share of the one that the loop sets.
        self.shares: list[float] = []

    @classmethod
    def of_table(cls, table: Table, context: Table, named: Named) -> Self:
        rate = context["learning_rates"][context["name"]]
        own = cls(naming.call(table, [it for _, it in named], lr=rate), named, None)
        rates = (group.get("lr", rate) for group in own.optimizer.param_groups)
        own.shares = [float(each) / rate if rate else 1.0 for each in rates]
        return own

    def settings(self) -> list[dict[str, Any]]:
        groups = self.optimizer.param_groups
        return [
            {key: encode(it, path=key) for key, it in each.items() if key != "params"}
            for each in groups
        ]

    def update(self, gradients: list[torch.Tensor | None], rate: float) -> None:
        seeding.follow_torch()
        for group, share in zip(self.optimizer.param_groups, self.shares, strict=False):
            group["lr"] = rate * share
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
        self.pinned.settle()
        self.updates += 1
        for each in self.schedules or []:
            if each.interval == "step" and self.updates % each.frequency == 0:
                each.scheduler.step()

    def save_state(self) -> tuple[str, Named, float | None]:
        """Gives a text, the tensors that it names, and the rate if that is its own."""
        tensors: Named = []

        def store(tensor: torch.Tensor, path: str) -> dict[str, str]:
            tensors.append((path, tensor))
            return {"stored": path}

        saved = self.optimizer.state_dict()
        del saved["param_groups"]
        state = saved.pop("state").items()
        by_name = {self.names[key] if isinstance(key, int) else key: it for key, it in state}
        pairs = zip(self.settings(), self.first_settings, strict=True)
        text = {
            "state": encode(by_name, store),
            "rest": encode(saved, store),
            # Only what training has changed, so that a resumed run can be given other `args`.
            "groups": [
                {k: it for k, it in now.items() if first.get(k) != it} for now, first in pairs
            ],
            "schedulers": [encode(each.scheduler.state_dict()) for each in self.schedules or []],
            "updates": self.updates,
        }
        rate = None if self.schedules is None else float(self.optimizer.param_groups[0]["lr"])
        return json.dumps(text), tensors, rate

    def load_state(self, text: str, tensors: Named) -> None:
        saved, stored = json.loads(text), dict(tensors)
        fresh, schedules = self.optimizer.state_dict(), self.schedules or []
        counts = len(fresh["param_groups"]), len(schedules)
        if counts != (len(saved["groups"]), len(saved["schedulers"])):
            raise Refused("", "its parameter groups or schedulers no longer match the checkpoint")
        indices = {name: index for index, name in enumerate(self.names)}
        state = {indices.get(name, name): it for name, it in decode(saved["state"], stored).items()}
        for group, changed in zip(fresh["param_groups"], saved["groups"], strict=True):
            group.update({key: decode(it) for key, it in changed.items()})
        self.optimizer.load_state_dict({**fresh, **decode(saved["rest"], stored), "state": state})
        for each, own in zip(schedules, saved["schedulers"], strict=True):
            each.scheduler.load_state_dict(decode(own))
        self.updates = saved["updates"]
