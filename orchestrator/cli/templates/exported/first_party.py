"""Follows the classes in the package's `_first_party.py`."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from orchestrator._first_party import ConvNet, Mlp
from safetensors.torch import load_file

from .settings import FOLDER, SETTINGS


@functools.cache
def load() -> torch.nn.Module:
    """The network, on the CPU and in eval mode."""
    weights = load_file(FOLDER / "model.safetensors")
    is_mlp, image = SETTINGS["model"]["type"] == "mlp", SETTINGS["crop"] or SETTINGS["shape"]
    module = Mlp(weights, 0) if is_mlp else ConvNet(weights, 0, image)
    module.load_state_dict(weights)
    return module.eval()


def forward(batch: Any) -> dict[str, Any]:
    members = batch if isinstance(batch, list | tuple) else [batch]
    return {"output": load()(batch["input"] if isinstance(batch, Mapping) else members[0])}
