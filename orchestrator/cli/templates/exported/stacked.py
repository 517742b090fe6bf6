"""Makes a batch where the run has no `collate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from .rows import read


def stacked(samples: Sequence[Any]) -> Any:
    """As PyTorch's loader does, but a list of numbers is one tensor."""
    first = samples[0]
    if isinstance(first, Mapping):
        return {name: stacked([it[name] for it in samples]) for name in first}
    if isinstance(first, tuple) and not hasattr(first, "_fields"):
        return [stacked(it) for it in zip(*samples, strict=True)]
    while isinstance(first, list) and first:
        first = first[0]
    return torch.tensor(samples) if isinstance(first, int | float) else default_collate(samples)


def prepare(items: Sequence[Any]) -> Any:
    """The batch that the model gets."""
    return stacked([read(item) for item in items])
