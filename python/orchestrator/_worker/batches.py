"""From a dataset's items to a batch, and from a batch to named fields."""

import copy
from collections import UserDict
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import default_collate

from .failures import Refused


def collate(items: list[Any]) -> Any:
    """As PyTorch's, but a list of numbers is one tensor, as Hugging Face's datasets mean it."""
    first = items[0]
    if isinstance(first, Mapping):
        return {name: collate_field(name, [item[name] for item in items]) for name in first}
    is_flat = isinstance(first, list) and all(isinstance(it, int | float) for it in first)
    if isinstance(first, tuple | list) and not is_flat and not hasattr(first, "_fields"):
        return [collate_field(name, list(it)) for name, it in named(transposed(items)).items()]
    return collate_field("input", items)


def transposed(items: list[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*items, strict=True))


def collate_field(name: str, values: list[Any]) -> Any:
    try:
        if is_numbers(values[0]):
            return torch.tensor(values)
        return values if values[0] is None else default_collate(values)
    except (RuntimeError, TypeError, ValueError) as error:
        advice = "make tensors of one shape in the dataset, or give the split a `collate`"
        raise Refused("", f"`{name}` can't be batched ({error}); {advice}") from None


def is_numbers(value: object) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
        if isinstance(value, int | float):
            return True
    return False


def named(batch: Any) -> Mapping[str, Any]:
    """A pair is `input` and `target`, and further members are `field_2` and so on."""
    if isinstance(batch, Mapping):
        return batch
    if hasattr(batch, "_asdict"):
        return dict(batch._asdict())
    members = batch if isinstance(batch, tuple | list) else [batch]
    names = ["input", "target", *(f"field_{index}" for index in range(2, len(members)))]
    return dict(zip(names, members, strict=False))


def as_field(value: Any, samples: int) -> torch.Tensor | list[str] | None:
    """`None` unless it has one entry a sample. Such a value reaches only a model in Python."""
    if hasattr(value, "__array_interface__") and value.dtype.kind in "biuf":
        value = torch.as_tensor(value)
    if isinstance(value, torch.Tensor):
        return value if value.shape[:1] == (samples,) and value.layout == torch.strided else None
    is_list = isinstance(value, list | tuple) and len(value) == samples
    return list(value) if is_list and all(isinstance(it, str) for it in value) else None


def on_device(batch: Any, fields: Mapping[str, Any], device: torch.device) -> Any:
    """The loop has copied those of its tensors that are among `fields`."""
    members = named(batch).items()
    copies = {id(it): fields[name] for name, it in members if torch.is_tensor(fields.get(name))}
    return moved(batch, device, copies)


def on_host(batch: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, but those tensors that the batch still has as they were before that copy."""
    members = {} if batch is None else named(batch)
    return fields | {name: members[name] for name in fields if torch.is_tensor(members.get(name))}


def moved(value: Any, device: torch.device, copies: Mapping[int, torch.Tensor]) -> Any:
    if device.type == "cpu":
        return value
    if isinstance(value, torch.Tensor):
        return copies[id(value)] if id(value) in copies else value.to(device, non_blocking=True)
    has_own_way = callable(getattr(value, "to", None))
    if isinstance(value, dict | UserDict) or (isinstance(value, Mapping) and not has_own_way):
        result = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        for name, each in value.items():
            result[name] = moved(each, device, copies)
        return result
    if has_own_way:
        return value.to(device)
    if isinstance(value, list | tuple):
        members = [moved(each, device, copies) for each in value]
        return getattr(type(value), "_make", type(value))(members)
    return value
