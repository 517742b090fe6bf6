"""Calls a TorchScript or Python model as its `inputs` and `outputs` say."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load_file

from .settings import FOLDER, SETTINGS

MODEL = SETTINGS["model"]


def with_weights(module: torch.nn.Module) -> torch.nn.Module:
    missing, extra = module.load_state_dict(load_file(FOLDER / "model.safetensors"), strict=False)
    tensors = [*module.named_parameters(), *module.named_buffers()]
    if misfits := [*extra, *(name for name, it in tensors if name in missing and not it.is_sparse)]:
        raise ValueError(f"the model doesn't match its weights in {', '.join(misfits)}")
    return module.eval()


def fields_of(batch: Any) -> dict[str, Any]:
    if isinstance(batch, Mapping) or hasattr(batch, "_asdict"):
        return dict(batch if isinstance(batch, Mapping) else batch._asdict())
    members = batch if isinstance(batch, tuple | list) else [batch]
    names = ["input", "target", *(f"field_{index}" for index in range(2, len(members)))]
    return dict(zip(names, members, strict=False))


def call(module: torch.nn.Module, arguments: dict[str, bool], fields: dict[str, Any]) -> Any:
    """`arguments` says of each whether the field of its name fills it."""
    names, inputs = list(arguments), MODEL.get("inputs", {})
    if not names and (isinstance(inputs, list) or ("input" in fields and not inputs)):
        return module(*(fields[name] for name in inputs or ["input"]))
    if not names and not inputs:
        return module(**{name: it for name, it in fields.items() if name not in ("id", "target")})
    given = dict(zip(names, inputs, strict=False)) if isinstance(inputs, list) else dict(inputs)
    if names and names[0] not in fields and "input" not in given.values():
        given.setdefault(names[0], "input")
    given = {name: name for name in names if arguments[name] or name == names[0]} | given
    keywords = {name: fields[field] for name, field in given.items() if field in fields}
    in_order = [keywords.pop(name) for name in names[:1] if name in keywords]
    return module(*in_order, **keywords)


def outputs_of(returned: Any) -> dict[str, Any]:
    outputs = MODEL.get("outputs")
    if dataclasses.is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = {it.name: getattr(returned, it.name) for it in dataclasses.fields(returned)}
    if isinstance(returned, Mapping) or hasattr(returned, "_asdict"):
        results = fields_of(returned)
        outputs = {name: name for name in outputs} if isinstance(outputs, list) else outputs
    else:
        members = returned if isinstance(returned, tuple | list) else [returned]
        results = {f"output_{at}" if at else "output": it for at, it in enumerate(members)}
        outputs = dict(zip(outputs, results, strict=False)) if type(outputs) is list else outputs
    if outputs is not None:
        results = {name: results.get(own) for name, own in outputs.items()}
    return {name: it for name, it in results.items() if name not in ["_", *MODEL.get("losses", [])]}
