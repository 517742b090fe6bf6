"""Python's values as JSON. Unlike a pickle, a checkpoint then runs no code."""

import base64
import collections
import ctypes
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .decoding import FACTORIES
from .failures import Refused


def memory_of(tensor: torch.Tensor) -> memoryview:
    """Of a contiguous tensor on the CPU, which must outlive the view."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()


def inline(tensor: torch.Tensor, _path: str = "") -> Any:
    values = plain(tensor)
    content = base64.b64encode(memory_of(values)).decode()
    return {"tensor": [str(values.dtype)[6:], list(values.shape), content, tensor.is_cuda]}


def encode(value: Any, store: Callable[[torch.Tensor, str], Any] = inline, path: str = "") -> Any:
    """Any JSON object in the result has one key, which names a type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, torch.Tensor):
        return store(value, path)

    def each(key: object, inner: object) -> Any:
        return encode(inner, store, f"{path}.{key}" if path else str(key))

    if isinstance(value, Mapping):
        pairs = [[encode(key), each(key, inner)] for key, inner in value.items()]
        factory = getattr(value, "default_factory", None)
        if factory and factory in FACTORIES.values():
            return {"defaultdict": [factory.__name__, pairs]}
        if factory is None:
            return {"Counter" if isinstance(value, collections.Counter) else "dict": pairs}
    if isinstance(value, list | tuple | set | collections.deque):
        items = [each(index, inner) for index, inner in enumerate(value)]
        if isinstance(value, collections.deque):
            return {"deque": [items, value.maxlen]}
        return items if isinstance(value, list) else {type_of(value): items}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, torch.dtype | torch.device):
        return {type(value).__name__: str(value).removeprefix("torch.")}
    if isinstance(value, Path):
        return {"Path": str(value)}
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        shape = list(value.shape) if isinstance(value, numpy.ndarray) else None
        return {"numpy": [str(value.dtype), shape, each("", value.tolist())]}
    raise Refused(
        "",
        f"its state has a {type(value).__name__} at `{path}`; a checkpoint can hold numbers, "
        "texts, tensors, arrays, and lists, tuples, sets and dicts of those",
    )


def type_of(value: tuple[Any, ...] | set[Any]) -> str:
    return "set" if isinstance(value, set) else "tuple"
