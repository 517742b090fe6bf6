"""A model's state beyond its parameters and buffers. Each rank has its own, as one line of JSON."""

import json
from typing import Any, Protocol

import torch

from .encoding import decode, encode, inline


class Keeper(Protocol):
    """One kind of state."""

    def save(self) -> Any: ...
    def load(self, saved: Any) -> None: ...

    def merge(self, ranks: list[Any]) -> Any:
        """What one process would hold if it had seen the samples of all."""

    def without_samples(self, saved: Any) -> Any:
        """What a rank would hold if it had seen none."""


class ExtraState:
    """What modules give through `get_extra_state`."""

    def __init__(self, module: torch.nn.Module) -> None:
        default = torch.nn.Module.get_extra_state
        owners = module.named_modules()
        self.owners = {path: it for path, it in owners if type(it).get_extra_state is not default}

    def save(self) -> dict[str, Any]:
        return {path: owner.get_extra_state() for path, owner in self.owners.items()}

    def load(self, saved: dict[str, Any]) -> None:
        for path in saved.keys() & self.owners.keys():
            self.owners[path].set_extra_state(saved[path])

    def merge(self, ranks: list[Any]) -> Any:
        return ranks[0]

    def without_samples(self, saved: Any) -> Any:
        return saved


def load_extra_state(module: torch.nn.Module, text: str) -> None:
    ExtraState(module).load(decode(json.loads(text.partition("\n")[0])).get("extra", {}))


class RankState:
    def __init__(self, keepers: dict[str, Keeper], rank: int, world_size: int) -> None:
        self.keepers, self.rank, self.world_size = keepers, rank, world_size
        # Every rank's, as of the last reduction.
        self.lines: list[str] = []
        # This rank's, unless the user's code has run since.
        self.line: str | None = None
        # By id, since a list of outputs is saved again with each step.
        self.tensors: dict[int, tuple[torch.Tensor, int, Any]] = {}

    def save(self) -> str | None:
        known, self.tensors = self.tensors, {}

        def store(tensor: torch.Tensor, _path: str) -> Any:
            version = 0 if tensor.is_inference() else tensor._version
            entry = known.get(id(tensor))
            if entry is None or entry[1] != version:
                entry = tensor, version, inline(tensor)
            self.tensors[id(tensor)] = entry
            return entry[2]

        saved = {name: keeper.save() for name, keeper in self.keepers.items()}
        self.line = json.dumps(encode(saved, store)) if saved else None
        return self.line

    def take(self, text: str) -> bool:
        """Gives whether the model holds something else, and must be restored."""
        self.lines = text.split("\n")
        return len(self.lines) != self.world_size or self.lines[self.rank] != self.line

    def restore(self) -> None:
        for name, keeper in self.keepers.items():
            if ranks := self.of_ranks(name):
                keeper.load(self.own(keeper, ranks))

    def of_ranks(self, name: str) -> list[Any]:
        return [it[name] for it in (decode(json.loads(line)) for line in self.lines) if name in it]

    def own(self, keeper: Keeper, ranks: list[Any]) -> Any:
        """On another number of processes, rank 0 takes over what all had seen."""
        if len(ranks) == self.world_size:
            return ranks[self.rank]
        return keeper.without_samples(ranks[0]) if self.rank else keeper.merge(ranks)
