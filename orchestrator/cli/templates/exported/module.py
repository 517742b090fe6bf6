"""A model in Python."""

import functools
import inspect
from typing import Any

import torch

from .calling import MODEL, call, fields_of, outputs_of, with_weights
from .own_code import find, own_code
from .settings import SETTINGS
from .state import restore


def lightning_base(module: torch.nn.Module) -> Any:
    return next((it for it in type(module).__mro__ if it.__name__ == "LightningModule"), None)


@functools.cache
def load() -> torch.nn.Module:
    """The network, on the CPU and in eval mode."""
    construct = find(MODEL["python"])
    # With the run's seed, a random tensor that is neither parameter nor buffer comes out the same.
    with own_code(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(SETTINGS["seed"])
        module = construct(**MODEL.get("args", {}))
        module = getattr(module, "_orig_mod", module)
        if lightning_base(module):
            module.setup("predict")
            module.configure_model()
    restore(module)  # with state
    return with_weights(module.cpu())


def forward(batch: Any) -> dict[str, Any]:
    module, fields = load(), fields_of(batch)
    if base := lightning_base(module):
        if type(module).predict_step is base.predict_step:
            return outputs_of(module(fields.get("input", batch)))
        if SETTINGS["items"] != "samples" and not SETTINGS["collate"] and not SETTINGS["text"]:
            batch = [fields["input"]]
        count = len(inspect.signature(module.predict_step).parameters)
        return outputs_of(module.predict_step(*[batch, 0][:count]))
    # peft's wrappers hand on what they don't name themselves.
    owners = [module, module.get_base_model()] if hasattr(module, "get_base_model") else [module]
    arguments = {
        name: it.default is it.empty or "inputs" not in MODEL
        for owner in owners
        for name, it in inspect.signature(owner.forward).parameters.items()
        if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    }
    return outputs_of(call(module, arguments, fields))
