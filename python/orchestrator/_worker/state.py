"""A model's state beyond its parameters and buffers. Each shard has its own, as a line of JSON."""

import json
from typing import Any, Protocol

import torch

from .decoding import decode
from .encoding import encode, inline
from .weights import version_of


class Keeper(Protocol):
    """One kind of state."""

    def save(self) -> Any: ...
    def load(self, saved: Any) -> None: ...

    def merge(self, ranks: list[Any]) -> Any:
        """What one process would hold if it had seen the samples of all."""

    def without_samples(self, saved: Any) -> Any:
        """What a shard would hold if it had seen none."""

    def entries(self, saved: Any) -> dict[str, Any]:
        """The part of `saved` in which a hook may change one entry and leave the others."""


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

    def entries(self, saved: Any) -> dict[str, Any]:
        return {}


def load_extra_state(module: torch.nn.Module, text: str) -> None:
    ExtraState(module).load(decode(json.loads(text.partition("\n")[0])).get("extra", {}))


class ShardState:
    def __init__(self, keepers: dict[str, Keeper]) -> None:
        self.keepers = keepers
        # What was last given: every shard's line, and which part of them is wanted.
        self.lines: list[str] = []
        self.shard = 0
        # `None` between batches, when the model is to hold what all the shards have seen.
        self.shards: int | None = None
        # While it holds that: by keeper, each shard's own, and the texts of what they came to.
        self.merged: dict[str, tuple[list[Any], str, dict[str, str]]] = {}
        # What the model holds, unless the user's code has run since.
        self.line: str | None = None
        # By id, since a list of outputs is saved again with each step.
        self.tensors: dict[int, tuple[torch.Tensor, int, Any]] = {}
        self.known = self.tensors

    def save(self) -> str | None:
        self.known, self.tensors = self.tensors, {}
        saved = {name: keeper.save() for name, keeper in self.keepers.items()}
        if not self.merged:
            self.line = self.text_of(saved) if saved else None
            return self.line
        shared = {name: self.shared_out(name, now) for name, now in saved.items()}
        shards = zip(*shared.values(), strict=True)
        return "\n".join(self.text_of(dict(zip(shared, own, strict=True))) for own in shards)

    def text_of(self, saved: Any) -> str:
        def store(tensor: torch.Tensor, _path: str) -> Any:
            version = version_of(tensor)
            entry = self.tensors.get(id(tensor)) or self.known.get(id(tensor))
            if entry is None or entry[1] != version:
                entry = tensor, version, inline(tensor)
            self.tensors[id(tensor)] = entry
            return entry[2]

        return json.dumps(encode(saved, store))

    def shared_out(self, name: str, now: Any) -> list[Any]:
        """Each shard gets its own back wherever no hook has changed what they came to."""
        keeper = self.keepers[name]
        parts, whole, entries = self.merged.get(name, ([None] * len(self.lines), "", {}))
        if self.text_of(now) == whole:
            return parts
        kept = [at for at, it in keeper.entries(now).items() if self.text_of(it) == entries.get(at)]
        shared = [now, *(keeper.without_samples(now) for _ in parts[1:])]
        for share, part in zip(shared, parts, strict=True):
            for key in kept:
                keeper.entries(share).pop(key, None)
                if key in keeper.entries(part):
                    keeper.entries(share)[key] = keeper.entries(part)[key]
        return shared

    def take(self, text: str, shard: int, shards: int | None) -> bool:
        """Gives whether the model holds something else, and must be restored."""
        self.lines, self.shard, self.shards = text.split("\n"), shard, shards
        return len(self.lines) != (shards or 1) or self.lines[shard] != self.line

    def restore(self) -> None:
        """From another number of lines, the first shard takes over what all had seen."""
        is_own = len(self.lines) == (self.shards or 1)
        lines = self.lines[self.shard : self.shard + 1] if is_own else self.lines
        self.line, self.merged, saved = None, {}, [decode(json.loads(line)) for line in lines]
        for name, keeper in self.keepers.items():
            if not (parts := [each[name] for each in saved if name in each]):
                continue
            if is_own:
                keeper.load(parts[0])
            else:
                keeper.load(keeper.without_samples(parts[0]) if self.shard else keeper.merge(parts))
            if not is_own and self.shards is None:
                whole = keeper.save()
                entries = {at: self.text_of(it) for at, it in keeper.entries(whole).items()}
                self.merged[name] = parts, self.text_of(whole), entries
