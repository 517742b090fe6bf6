"""Which fields become `forward`'s arguments, and what its results are called."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import torch

from .failures import Refused, listing, unknown

# In a list, stands for an argument or a result that is passed over.
UNUSED = "_"
Names = list[str] | dict[str, str] | None


def parameters_of(module: torch.nn.Module) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(module.forward).parameters.values())
    if not hasattr(module, "get_base_model") or all(map(is_named, parameters)):
        return parameters
    # peft's wrappers hand on what they don't name themselves.
    inner = parameters_of(module.get_base_model())
    if not (own := {it.name for it in parameters if is_named(it)}):
        return inner
    others = (it for it in inner if is_named(it) and it.name not in own)
    return [*parameters, *(it.replace(kind=it.KEYWORD_ONLY) for it in others)]


def is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def bind(
    module: torch.nn.Module, inputs: Names, known: Collection[str], may_lack: bool
) -> tuple[list[str], dict[str, str]]:
    """Gives the fields to pass in order, and those to pass by keyword.

    With `may_lack`, a field that `inputs` names may be absent, as targets are in new data.
    """
    parameters = parameters_of(module)
    names = [it.name for it in parameters if is_named(it)]
    is_open = len(names) < len(parameters)
    given: dict[str, str] = {}
    in_order: list[str] = []
    if isinstance(inputs, list) and not names:
        in_order = inputs
    elif isinstance(inputs, list):
        if len(inputs) > len(names):
            message = f"lists {len(inputs)} fields, and `forward` takes {listing(names)}"
            raise Refused("inputs", message)
        given = dict(zip(names, inputs, strict=False))
    elif inputs is not None:
        given = dict(inputs)
        if stranger := next((it for it in given if it not in names and not is_open), None):
            raise Refused("inputs", unknown("argument of `forward`", stranger, names))

    if "input" in known and "input" not in [*given.values(), *in_order]:
        if not names and inputs is None:
            in_order = ["input"]
        elif names and names[0] not in known:
            given.setdefault(names[0], "input")
    for position, it in enumerate(filter(is_named, parameters)):
        # Beside `inputs`, an optional argument isn't filled by its name.
        if it.name in known and (inputs is None or position == 0 or it.default is it.empty):
            given.setdefault(it.name, it.name)
    if not names and inputs is None and not in_order:
        given = {name: name for name in known if name not in ("id", "target")}

    is_absent = {name: may_lack and field not in known for name, field in given.items()}
    given = {name: it for name, it in given.items() if it != UNUSED and not is_absent[name]}
    if stranger := next((it for it in [*in_order, *given.values()] if it not in known), None):
        raise Refused("inputs", unknown("field", stranger, known))
    for it in filter(is_named, parameters):
        if it.name not in given and it.default is it.empty:
            raise Refused(
                "inputs",
                f"nothing fills the argument `{it.name}` of `forward`; name its field, as in "
                f'`inputs = {{ {it.name} = "FIELD" }}`. The data has {listing(known)}',
            )
    # In order as far as possible, since hooks see only those, and some arguments have no keyword.
    for it in filter(is_named, parameters):
        if it.kind == it.KEYWORD_ONLY or it.name not in given or (in_order and is_open):
            break
        in_order.append(given.pop(it.name))
    return in_order, given


def results_of(returned: Any) -> tuple[dict[str, Any], bool]:
    """By their own names, and whether `forward` gave those."""
    if isinstance(returned, Mapping):
        return dict(returned), True
    if hasattr(returned, "_asdict"):
        return returned._asdict(), True
    if dataclasses.is_dataclass(returned):
        return {it.name: getattr(returned, it.name) for it in dataclasses.fields(returned)}, True
    members = returned if isinstance(returned, tuple | list) else [returned]
    return {f"output_{at}" if at else "output": it for at, it in enumerate(members)}, False


def picked(results: dict[str, Any], is_keyed: bool, outputs: Names) -> dict[str, Any]:
    """Under the names that losses and metrics know them by. A result may come in one mode only."""
    if outputs is None:
        return results
    if isinstance(outputs, dict):
        return {name: it for own, it in results.items() for name in outputs if outputs[name] == own}
    if is_keyed:
        return {name: results[name] for name in outputs if name in results}
    pairs = zip(outputs, results.values(), strict=False)
    return {name: it for name, it in pairs if name != UNUSED}
