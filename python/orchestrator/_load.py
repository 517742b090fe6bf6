"""A run's model as an `nn.Module`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from ._commands import PathLike, command

if TYPE_CHECKING:
    import torch


def load(run_dir: PathLike, *, checkpoint: PathLike | None = None) -> torch.nn.Module:
    """Gives the model on the CPU and in eval mode, with the weights that the run is tested with.

    `checkpoint` picks others: "best", "last" or a path. A Python model is constructed again, so
    this runs its code.
    """
    from safetensors.torch import load_file

    from ._worker.state import load_extra_state

    found = command("locate", run_dir, checkpoint=checkpoint)
    weights = {name: it for file in found["weights"] for name, it in load_file(file).items()}
    module = construct(found, weights)
    # A checkpoint leaves out the entries of `state_dict` that are neither parameters nor buffers.
    missing, extra = module.load_state_dict(weights, strict=False)
    tensors = [*module.named_parameters(), *module.named_buffers()]
    misfits = [*extra, *(name for name, it in tensors if name in missing and not it.is_sparse)]
    if misfits:
        raise ValueError(f"the model no longer matches the checkpoint in {', '.join(misfits)}")
    if found["is_python"] and found["state"]:
        load_extra_state(module, found["state"])
    return module.eval()


def construct(found: dict[str, Any], weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    import torch

    from . import _first_party
    from ._worker import lightning, naming

    table = found["model"]
    if found["is_python"]:
        naming.search_in(found["base_dir"])
        with contextlib.chdir(found["base_dir"]):
            module = naming.call(table)
            module = getattr(module, "_orig_mod", module)
            # It may make layers in these hooks.
            if lightning.base_of(module) and weights.keys() - module.state_dict().keys():
                module.setup("fit")
                module.configure_model()
        return module
    match None if "plugin" in table else table["type"]:
        case "torchscript":
            return torch.jit.load(found["model_file"], map_location="cpu")
        case "mlp":
            return _first_party.Mlp(weights, table.get("dropout", 0))
        case "convnet":
            image = found["data"]["fields"]["input"]["shape"] if found["data"] else None
            return _first_party.ConvNet(weights, table.get("dropout", 0), image)
    raise ValueError(
        "the run's model is a native plugin, which has no Python class; its weights are in "
        + found["weights"][0]
    )
