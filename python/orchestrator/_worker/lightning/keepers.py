"""The state that a LightningModule builds up over an epoch, which its `state_dict` leaves out."""

import itertools
import json
import sys
import zlib
from typing import Any

import torch

from ..decoding import decode
from ..encoding import encode
from ..failures import Refused
from ..host import Host
from ..weights import version_of
from .hooks import base_of
from .trainer import Trainer

# An attribute that starts out larger than this, as text, is not compared value by value.
SMALL = 1000
ABSENT = object()


class Metrics:
    """The states of its torchmetrics objects."""

    def __init__(self, module: torch.nn.Module) -> None:
        torchmetrics = sys.modules.get("torchmetrics")
        self.metrics: dict[str, Any] = {}
        for path, each in module.named_modules() if torchmetrics else []:
            assert torchmetrics
            if isinstance(each, torchmetrics.Metric):
                self.metrics[path] = each
            # It would take metrics that agree on the dry run's two samples for the same one.
            if isinstance(each, torchmetrics.MetricCollection):
                each._enable_compute_groups, each._groups_checked, each._groups = False, False, {}

    def save(self) -> dict[str, dict[str, Any]]:
        return {
            path: {name: getattr(metric, name) for name in [*metric._defaults, "_update_count"]}
            for path, metric in self.metrics.items()
            if metric._update_count
        }

    def load(self, saved: dict[str, dict[str, Any]]) -> None:
        for metric in self.metrics.values():
            metric.reset()
        for path in saved.keys() & self.metrics.keys():
            vars(self.metrics[path]).update(saved[path])

    def merge(self, ranks: list[Any]) -> Any:
        """As torchmetrics does between processes."""
        merged = {}
        for path, metric in self.metrics.items():
            if not (states := [rank[path] for rank in ranks if path in rank]):
                continue
            merged[path] = dict(states[0])
            for name, reduce in metric._reductions.items() if len(states) > 1 else []:
                values = [state[name] for state in states]
                if isinstance(values[0], list):
                    merged[path][name] = interleaved(values)
                else:
                    merged[path][name] = (reduce or torch.as_tensor)(torch.stack(values))
        return merged

    def without_samples(self, saved: Any) -> Any:
        return {}

    def entries(self, saved: dict[str, Any]) -> dict[str, Any]:
        return saved


class Attributes:
    """The module's own attributes, as far as they have changed since its construction."""

    def __init__(self, module: torch.nn.Module, host: Host) -> None:
        self.values, self.host = vars(module), host
        self.ignored = {*vars(base_of(module)()), "log", "optimizers"}
        self.ignored |= {"_hparams", "_hparams_initial", "_hparams_name"}
        self.first: dict[str, str] = {}
        # The large ones as they were at first, each with its `mark_of`.
        self.large: dict[str, tuple[Any, int]] = {}
        for name in self.values.keys() - self.ignored:
            if (text := text_of(self.values[name])) is None:
                self.ignored.add(name)
            else:
                self.first[name] = text
                self.note_as_first(name)
        # The lists that its steps add to, and which therefore differ between the ranks.
        self.collected: set[str] = set()

    def note_as_first(self, name: str) -> None:
        if len(self.first[name]) > SMALL:
            self.large[name] = self.values[name], mark_of(self.values[name])

    def is_as_first(self, name: str) -> bool:
        if name not in self.large:
            return text_of(self.values[name]) == self.first.get(name, "")
        first, mark = self.large[name]
        return self.values[name] is first and mark_of(first) == mark

    def sizes(self) -> list[tuple[str, Any, int]]:
        names = self.values.keys() - self.ignored - self.large.keys()
        return [(name, self.values[name], size_of(self.values[name])) for name in names]

    def note_growth(self, before: list[tuple[str, Any, int]]) -> None:
        """A list that takes another's place, as a kept batch does, collects nothing."""
        self.collected |= {name for name, value, size in before if size_of(value) > size}

    def save(self) -> tuple[dict[str, Any], list[str]]:
        changed = {}
        for name in sorted(self.values.keys() - self.ignored):
            value = self.values[name]
            # Of a list that grows with each step, the newest entry tells enough.
            is_growing = name in self.collected and isinstance(value, list) and value
            if not is_growing and self.is_as_first(name):
                continue
            if not can_be_saved(value[-1] if is_growing else value):
                self.ignored.add(name)
                self.host.warn(
                    f"checkpoints can't keep the model's `{name}`, so a resumed run lacks it, and "
                    "each process sees only its own"
                )
            else:
                changed[name] = value
        return changed, sorted(self.collected)

    def load(self, saved: tuple[dict[str, Any], list[str]]) -> None:
        changed, collected = saved
        self.collected.update(collected)
        for name in (self.values.keys() | changed.keys()) - self.ignored:
            if name in changed:
                self.values[name] = changed[name]
            elif name not in self.first:
                del self.values[name]
            elif not self.is_as_first(name):
                self.values[name] = decode(json.loads(self.first[name]))
                self.note_as_first(name)

    def merge(self, ranks: list[Any]) -> Any:
        collected = sorted({name for _, names in ranks for name in names})
        merged = dict(ranks[0][0])
        for name in collected:
            if values := [changed[name] for changed, _ in ranks if name in changed]:
                merged[name] = joined(values)
        return merged, collected

    def without_samples(self, saved: Any) -> Any:
        changed, collected = saved
        return changed | {
            name: emptied(changed[name]) for name in collected if name in changed
        }, collected

    def entries(self, saved: tuple[dict[str, Any], list[str]]) -> dict[str, Any]:
        return saved[0]


class Modes:
    """What its hooks have put in eval mode or frozen, which Lightning leaves to the module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.modules = list(module.modules())
        # The parameters that an optimizer has, once that is known.
        self.trained: list[torch.Tensor] = []
        self.note()

    def note(self) -> None:
        """In training's mode. They go by number, since names would be most of a step's metadata."""
        self.in_eval = {index for index, each in enumerate(self.modules) if not each.training}

    def apply(self) -> None:
        for index, each in enumerate(self.modules):
            each.training = index not in self.in_eval

    def save(self) -> list[list[int]]:
        frozen = [index for index, each in enumerate(self.trained) if not each.requires_grad]
        return [sorted(self.in_eval), frozen]

    def load(self, saved: list[list[int]]) -> None:
        self.in_eval, frozen = map(set, saved)
        for index, each in enumerate(self.trained):
            each.requires_grad_(index not in frozen)

    def merge(self, ranks: list[Any]) -> Any:
        return ranks[0]

    def without_samples(self, saved: Any) -> Any:
        return saved

    def entries(self, saved: Any) -> dict[str, Any]:
        return {}


class OfTrainer:
    """What hooks may read from the trainer in a later epoch."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def save(self) -> tuple[dict[str, Any], bool]:
        return self.trainer.callback_metrics, bool(self.trainer.should_stop)

    def load(self, saved: tuple[dict[str, Any], bool]) -> None:
        self.trainer.callback_metrics, self.trainer.should_stop = saved

    def merge(self, ranks: list[Any]) -> Any:
        return ranks[0][0], any(should_stop for _, should_stop in ranks)

    def without_samples(self, saved: Any) -> Any:
        return saved

    def entries(self, saved: Any) -> dict[str, Any]:
        return {}


def mark_of(value: Any) -> int:
    """Changes with most changes in place, and is cheap."""
    if isinstance(value, torch.Tensor):
        return version_of(value)
    return zlib.crc32(value.tobytes()) if hasattr(value, "tobytes") else len(value)


def can_be_saved(value: Any) -> bool:
    try:
        encode(value, lambda tensor, path: None)
    except Refused:
        return False
    return True


def text_of(value: Any) -> str | None:
    """`None` for what can't be saved."""
    try:
        return json.dumps(encode(value))
    except Refused:
        return None


def size_of(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    return len(value) if isinstance(value, list) else 0


def emptied(value: Any) -> Any:
    if isinstance(value, dict):
        empty = value.copy()
        for key, each in value.items():
            empty[key] = emptied(each)
        return empty
    return [] if isinstance(value, list) else value


def interleaved(lists: list[list[Any]]) -> list[Any]:
    """In data order, if each rank added one entry for its share of each batch."""
    rows = itertools.zip_longest(*lists, fillvalue=ABSENT)
    return [entry for row in rows for entry in row if entry is not ABSENT]


def joined(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        whole = values[0].copy()
        for key in dict.fromkeys(key for each in values for key in each):
            whole[key] = joined([each[key] for each in values if key in each])
        return whole
    return interleaved(values) if isinstance(values[0], list) else values[0]
