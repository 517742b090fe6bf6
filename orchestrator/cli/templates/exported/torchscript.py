"""A TorchScript model."""

import functools
from typing import Any

import torch

from .calling import call, fields_of, outputs_of, with_weights
from .settings import FOLDER


@functools.cache
def load() -> torch.nn.Module:
    """The network, on the CPU and in eval mode. `model.pt` has its code and starting weights."""
    return with_weights(torch.jit.load(FOLDER / "model.pt", map_location="cpu"))


def forward(batch: Any) -> dict[str, Any]:
    arguments = {it.name: not it.has_default_value() for it in load().forward.schema.arguments[1:]}
    with torch.jit.optimized_execution(False):
        return outputs_of(call(load(), arguments, fields_of(batch)))
