"""Follows the package's `_worker/decoding.py`."""

import json

import torch
from orchestrator._worker.decoding import decode

from .settings import FOLDER


def restore(module: torch.nn.Module) -> None:
    """What `get_extra_state` gave, and the attributes that a LightningModule changed."""
    state = decode(json.loads((FOLDER / "state.json").read_text(encoding="utf-8")))
    for path, extra in state.get("extra", {}).items():
        module.get_submodule(path).set_extra_state(extra)
    vars(module).update(state.get("attributes", [{}])[0])
