"""What is done alike to rows, images and arrays."""

import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from .settings import SETTINGS


@functools.cache
def folded(name: str) -> str:
    """Columns match whatever their letter case, and whatever joins their words."""
    return "_".join(re.findall(r"[^\s_-]+", unicodedata.normalize("NFKC", name).lower()))


def cell(row: Any, column: str) -> Any:
    if not isinstance(row, Mapping):
        raise TypeError(f"an item must be a dict by column, and not {row!r:.80}")
    for name in row:
        if name == column or (column not in row and folded(str(name)) == folded(column)):
            return row[name]
    raise ValueError(f"a row has no column `{column}`")


def texts(row: Any) -> dict[str, str]:
    cells = {column: cell(row, column) for column in SETTINGS["text"]}
    return {column: "" if it is None or it != it else str(it) for column, it in cells.items()}


def normalized(values: torch.Tensor) -> torch.Tensor:
    if SETTINGS["mean"] is None:
        return values
    mean, std = torch.tensor([SETTINGS["mean"], SETTINGS["std"]], dtype=torch.float64)[:, :, None]
    return ((values.reshape(len(mean), -1) - mean) / std).float().reshape(values.shape)


def cropped(values: torch.Tensor) -> torch.Tensor:
    """To the centre, with zeros where the crop is larger than the image."""
    if SETTINGS["crop"] is None:
        return values
    padding, margins = SETTINGS["crop_padding"], list[int]()
    for side, kept in zip(values.shape[-2:], SETTINGS["crop"], strict=True):
        half = (side + 2 * padding - kept) / 2
        start = (round(half) if isinstance(SETTINGS["resize"], int) else int(half)) - padding
        margins = [-start, start + kept - side, *margins]
    return functional.pad(values, margins)
