"""Makes a batch with the user's `collate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from .own_code import find
from .rows import read
from .settings import SETTINGS


def prepare(items: Sequence[Any]) -> Any:
    """The batch that the model gets."""
    samples = [read(item) for item in items]
    if SETTINGS["items"] == "samples":
        return find(SETTINGS["collate"])(samples)
    for index, (item, sample) in enumerate(zip(items, samples, strict=True)):
        sample["id"] = str(item.get(SETTINGS["id"], index) if isinstance(item, Mapping) else index)
    batch = find(SETTINGS["collate"])(samples)
    columns = {name: [it[name] for it in samples] for name in SETTINGS["text"]}
    return {**columns, **batch} if isinstance(batch, Mapping) else batch
