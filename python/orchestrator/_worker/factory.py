"""Constructs the part that a table names."""

import faulthandler
import json
import os
import signal

import torch

from .._events import progress_listeners
from . import lightning, naming, patches, seeding
from .dataset import Collator, Dataset
from .failures import Refused
from .handler import Handler
from .host import Host, Table
from .loaders import Loaders
from .loss import Loss
from .model import Model, PlainModel
from .optimizer import Optimizer


class Factory:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.constructed: dict[str, object] = {}
        self.loaders: Loaders | None = None
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR2, host.stacks_file())
        progress_listeners.append(host.progress)
        patches.make_checkpointing_non_reentrant()
        # Its threads don't survive the fork that makes a loader.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

    def construct(self, key: str, text: str, parameters: list[tuple[str, torch.Tensor]]) -> object:
        given = json.loads(text)
        table, context = given["table"], given["context"]
        if not self.constructed and os.path.isdir(context["base_dir"]):
            os.chdir(context["base_dir"])
            naming.search_in(context["base_dir"])
        # Anew for each, so that `random_split` cuts alike for train and for valid.
        seeding.seed_all(torch.initial_seed())
        part: object
        match given["kind"]:
            case "dataset":
                self.loaders = self.loaders or Loaders(self.host, context["experiment"]["launch"])
                part = Dataset(table, self.loaders)
            case "collate":
                part = Collator(table)
            case "model":
                part = self.model(table, context)
            case "handler":
                part = Handler(table, context)
            case "loss":
                part = Loss(table, context)
            case _:
                part = Optimizer.of_table(table, context, parameters)
        self.constructed[key] = part
        return part

    def model(self, table: Table, context: Table) -> Model:
        module = naming.call(table)
        if not isinstance(module, torch.nn.Module):
            raise Refused("python", f"it gives a {type(module).__name__}, and not an nn.Module")
        # Its wrapper would put `_orig_mod.` into every name.
        if hasattr(module, "_orig_mod"):
            module, table = module._orig_mod, {**table, "compile": True, "compiled": module}
        kind = lightning.LightningModel if lightning.base_of(module) else PlainModel
        return kind(module, table, context, self.host)
