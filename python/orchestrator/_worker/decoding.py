"""Undoes `encoding`. `export` copies this file, so it imports nothing of the package."""

import base64
import collections
import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

FACTORIES = {it.__name__: it for it in [list, dict, set, int, float]}


def decode(tree: Any, stored: Mapping[str, torch.Tensor] | None = None) -> Any:
    """`stored` has the tensors that were encoded as `{"stored": NAME}`."""
    if isinstance(tree, list):
        return [decode(each, stored) for each in tree]
    if not isinstance(tree, dict):
        return tree
    [(kind, content)] = tree.items()
    content = decode(content, stored)
    match kind:
        case "stored":
            return (stored or {})[content]
        case "tensor":
            dtype, shape, text, is_cuda = content
            tensor = torch.empty(shape, dtype=getattr(torch, dtype))
            ctypes.memmove(tensor.data_ptr(), base64.b64decode(text), tensor.nbytes)
            return tensor.cuda() if is_cuda and torch.cuda.is_initialized() else tensor
        case "numpy":
            import numpy

            array = numpy.array(content[2], content[0])
            return array[()] if content[1] is None else array.reshape(content[1])
        case "defaultdict":
            return collections.defaultdict(FACTORIES[content[0]], content[1])
        case "Counter":
            return collections.Counter(dict(content))
        case "deque":
            return collections.deque(*content)
        case "dtype":
            return getattr(torch, content)
        case "device":
            return torch.device(content)
        case "bytes":
            return base64.b64decode(content)
    makers: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "Path": Path}
    return makers[kind](content)
