"""What `configure_optimizers` returns, in any of its forms."""

from typing import Any

import torch

from ..failures import Refused
from ..optimizer import Optimizer, Schedule
from ..weights import Weights


def configure(module: Any, weights: Weights) -> tuple[Optimizer, list[str]]:
    """Gives the optimizer, and the names of the parameters that it trains."""
    given = module.configure_optimizers()
    schedulers: list[Any] = []
    if isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], list | tuple):
        given, schedulers = given[0], given[1]
        schedulers = list(schedulers) if isinstance(schedulers, list | tuple) else [schedulers]
    optimizers = list(given) if isinstance(given, list | tuple) else [given]
    if len(optimizers) != 1 or given is None:
        count = 0 if given is None else len(optimizers)
        raise Refused("", f"`configure_optimizers` gives {count} optimizers, and must give one")
    optimizer, monitor = optimizers[0], None
    if isinstance(optimizer, dict):
        schedulers = [optimizer["lr_scheduler"]] if optimizer.get("lr_scheduler") else []
        optimizer, monitor = optimizer["optimizer"], optimizer.get("monitor")

    listed = [it for group in getattr(optimizer, "param_groups", []) for it in group["params"]]
    if any(id(it) not in weights.names for it in listed):
        raise Refused(
            "", "`configure_optimizers` trains a tensor that is no parameter of the module"
        )
    trained = {id(it) for it in listed if it.requires_grad}
    # The loop sorts parameters by name, and knows a tied one by the first of its names.
    by_name = sorted(weights.parameters, key=lambda pair: pair[0], reverse=True)
    first_names = {id(it): (name, it) for name, it in by_name if id(it) in trained}
    named = sorted(first_names.values(), key=lambda pair: pair[0])
    schedules = [schedule(each, monitor) for each in schedulers]
    return Optimizer(optimizer, named, schedules), [name for name, _ in named]


def schedule(given: Any, monitor: str | None) -> Schedule:
    config = given if isinstance(given, dict) else {"scheduler": given}
    scheduler, interval = config["scheduler"], config.get("interval", "epoch")
    is_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
    is_plateau = config.get("reduce_on_plateau", is_plateau)
    monitor = config.get("monitor", monitor) if is_plateau else None
    if not isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler):
        raise Refused("", f"its scheduler is a {type(scheduler).__name__}, and not an LRScheduler")
    if interval not in ("epoch", "step"):
        raise Refused("", f'a scheduler\'s `interval` is "epoch" or "step", and not {interval!r}')
    if is_plateau and (monitor is None or interval == "step"):
        raise Refused("", 'a scheduler that follows a metric needs a `monitor`, and "epoch"')
    return Schedule(scheduler, interval, config.get("frequency", 1), monitor)
