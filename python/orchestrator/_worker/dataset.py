"""Anything with a length and items, and the `collate` of a split from files."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import batches, naming, seeding
from .failures import Described, Refused, describe
from .host import Table
from .loaders import Loaders, Request

Fields = list[tuple[str, Any]]


class Dataset:
    def __init__(self, table: Table, loaders: Loaders) -> None:
        self.dataset = naming.call(table)
        kind = type(self.dataset)
        is_stream = isinstance(self.dataset, torch.utils.data.IterableDataset)
        if is_stream or not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
            raise Refused(
                "python",
                f"it gives a {kind.__name__}, whose samples can't be counted and read by number. "
                "That is how each counts once on any number of processes, and how a run resumes "
                "within an epoch, so a dataset needs `__len__` and `__getitem__`",
            )
        self.collate = naming.find(table, "collate") if "collate" in table else batches.collate
        self.loaders, self.depth = loaders, loaders.depth
        self.number = loaders.add(self.load)

    def declaration(self) -> str:
        """torchvision's datasets name their `classes`."""
        classes = getattr(self.dataset, "classes", None)
        names = list(map(str, classes)) if isinstance(classes, list | tuple) else []
        data = {"task": "classification", "classes": names} if names else {}
        return json.dumps({"length": len(self.dataset), "data": data})

    def read(
        self, requests: list[tuple[list[int], list[int]]], is_training: bool
    ) -> tuple[Fields, list[str] | None, Any]:
        """Gives the first request's fields, its ids and its batch. The others will follow."""
        wanted = [Request(self.number, tuple(rows), tuple(seeds)) for rows, seeds in requests]
        batch, ids = self.loaders.read(wanted, is_training)
        return fields_of(batch, len(wanted[0].rows)), ids, batch

    def load(self, request: Request, reading: Callable[[int | None], None]) -> Any:
        """In a loader. `reading` is told each sample's number, and then `None`."""
        items = []
        for row, seed in zip(request.rows, request.seeds, strict=True):
            reading(row)
            seeding.seed_all(seed)
            try:
                items.append(self.dataset[row])
            except BaseException as error:
                _, message, backtrace, _ = describe(error)
                raise Described(f"{message} (reading sample {row})", backtrace) from None
        reading(None)
        has_ids = all(isinstance(item, Mapping) and "id" in item for item in items)
        ids = [text_of(item["id"]) for item in items] if has_ids else None
        return self.collate(items), ids


class Collator:
    def __init__(self, table: Table) -> None:
        self.function = naming.find(table, "collate")

    def collate(self, fields: Fields, ids: list[str], seed: int) -> tuple[Fields, Any]:
        """Hands the function each sample as a mapping of its fields and its `id`."""
        columns = {"id": ids, **dict(fields)}
        items = [dict(zip(columns, it, strict=True)) for it in zip(*columns.values(), strict=True)]
        seeding.seed_all(seed)
        batch = self.function(items)
        return fields_of(batch, len(ids)), batch


def fields_of(batch: Any, samples: int) -> Fields:
    fields = ((name, batches.as_field(it, samples)) for name, it in batches.named(batch).items())
    return [(name, it) for name, it in fields if it is not None and name != "id"]


def text_of(id: object) -> str:
    return str(id.item() if isinstance(id, torch.Tensor) else id)
