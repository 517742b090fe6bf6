"""Each script here writes NAME.jsonl beside itself: `python losses.py`, and so on.

They need PyTorch, scikit-learn, SciPy and MONAI. A line is a named tensor or a case.
"""

import json
import math
from pathlib import Path

import torch


def plain(value):
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    return value


def encode(tensor):
    integer = not tensor.is_floating_point()
    values = (tensor.long() if integer else tensor).detach().flatten()
    return {"shape": list(tensor.shape), "integer": integer, "values": values}


def normal(*shape, scale=1.0):
    """Rounded, so that the file holds the very numbers that were used."""
    return (torch.randn(*shape) * scale).round(decimals=2)


def write(script, tensors, cases):
    lines = [{"tensor": name, **encode(tensor)} for name, tensor in tensors.items()] + cases
    text = "".join(json.dumps(plain(line), separators=(",", ":")) + "\n" for line in lines)
    Path(script).with_suffix(".jsonl").write_text(text)
