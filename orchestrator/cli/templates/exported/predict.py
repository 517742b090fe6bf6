"""Always the last part."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .first_party import forward
from .settings import SETTINGS
from .stacked import prepare


def main_output(batch: Any) -> torch.Tensor:
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(SETTINGS["precision"])
    with torch.no_grad(), torch.autocast("cpu", half, enabled=half is not None):
        outputs = {name: it for name, it in forward(batch).items() if torch.is_tensor(it)}
    if not outputs:
        raise ValueError("the model gives no tensor")
    output = outputs[next(it for it in ["output", SETTINGS["output"], *outputs] if it in outputs)]
    if SETTINGS["target_mean"] is not None:
        scale = [SETTINGS["target_mean"], SETTINGS["target_std"]]
        mean, std = torch.tensor(scale, dtype=torch.float64)
        return (output * std + mean).float() if len(mean) in (1, *output.shape[-1:]) else output
    return output.float() if output.dtype == half else output


def predict(items: Iterable[Any], batch_size: int = SETTINGS["batch_size"]) -> torch.Tensor:
    """The model's output, with one row for each item. Rows of unequal length are padded with 0."""
    if isinstance(items, str | os.PathLike | Mapping):
        raise TypeError("`predict` takes a list of items, even of one")
    items, rows = list(items), list[torch.Tensor]()
    for start in range(0, len(items), batch_size):
        some = items[start : start + batch_size]
        output = main_output(prepare(some))
        # For a lone sample, `squeeze()` may have dropped the first dimension.
        rows += [output] if len(some) == 1 and output.shape[:1] != (1,) else output.unbind()
    if len({it.shape for it in rows}) > 1:
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return torch.stack(rows) if rows else torch.empty(0)
