"""What a handler is given: a `Setup` when the run is put together, and then `Event`s."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

if TYPE_CHECKING:
    import torch

Phase = Literal["train", "valid", "test"]
Goal = Literal["min", "max"]

PHASES = ["train", "valid", "test"]
EVENTS = [
    *["run_start", "epoch_start", "phase_start", "batch_start", "batch_end", "gradients_ready"],
    *["step_end", "outputs_gathered", "phase_end", "phase_scored", "epoch_end"],
    *["checkpoint_saved", "exception", "run_end"],
]


class Topic(IntEnum):
    """Those of the C ABI, in `plugin-api/abi/src/topic.rs`."""

    PARAMETER = 4
    BUFFER = 5
    GRADIENT = 6
    FIELD = 7
    SAMPLES = 8
    OUTPUT = 9
    METRIC = 11
    LEARNING_RATE = 12
    REQUEST = 13
    DETAIL = 14
    GATHERED = 15
    GOAL = 16
    SAMPLING = 17
    HISTOGRAM = 19
    IMAGE = 20
    TEXT = 21


# Empty outside a worker.
progress_listeners: list[Callable[[], None]] = []


def progress() -> None:
    """Says that slow work is going on, so that it isn't taken for a stall."""
    for listener in progress_listeners:
        listener()


def to_number(value: SupportsFloat) -> float:
    return float(value.detach() if hasattr(value, "detach") else value)


def check_choice(what: str, value: str | None, choices: list[str]) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"there is no {what} `{value}`; there are {', '.join(choices)}")


class Setup:
    """For a handler's `setup` method: what the run is, and what the handler needs of it."""

    def __init__(self, context: dict[str, Any]) -> None:
        self.name: str = context["name"]
        self.rank: int = context["rank"]
        self.world_size: int = context["world_size"]
        self.seed: int = context["seed"]
        self.run_dir = Path(context["run_dir"])
        self.total_steps: int = context["total_steps"]
        self.steps_per_epoch: int = context["steps_per_epoch"]
        self.classes: list[str] = context["data"]["classes"]
        self.experiment: dict[str, Any] = context["experiment"]
        self._subscriptions: list[dict[str, Any]] = []
        self._metrics: dict[str, Goal | None] = {}
        self._follows: dict[str, dict[str, str]] = {}
        self._gather: dict[str, list[str]] = {}

    def subscribe(self, event: str, *, phase: Phase | None = None, every: int = 1) -> None:
        """Narrows an event, which the handler's `on_` method would otherwise always get."""
        check_choice("event", event, EVENTS)
        check_choice("phase", phase, PHASES)
        self._subscriptions.append({"event": event, "phase": phase, "every": every})

    def declare_metric(self, name: str, goal: Goal | None = None) -> None:
        """Announces what it records, as `NAME` or `valid.NAME`, so that others can follow it."""
        check_choice("goal", goal, ["min", "max"])
        self._metrics[name] = goal

    def follow(self, metric: str) -> None:
        """Has the run refused unless something produces this metric, such as `valid.accuracy`."""
        self._follows[f"args.{metric}"] = {"metric": metric}

    def gather(self, phase: Phase, fields: Iterable[str]) -> None:
        """Asks for these outputs or fields of every sample, at `outputs_gathered`."""
        check_choice("phase", phase, PHASES)
        self._gather.setdefault(phase, []).extend(fields)

    def _declaration(self) -> str:
        names = ["subscriptions", "metrics", "follows", "gather"]
        return json.dumps({name: getattr(self, f"_{name}") for name in names})


class Event:
    """Something that happened in the run. It can be used only in the method that gets it."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self.epoch: int = call.epoch
        self.step: int = call.step
        self.phase: Phase | None = call.phase

    def _all(self, topic: Topic, index: int = 0) -> dict[str, Any]:
        names = self._call.get(topic, "", index) or []
        found = ((name, self._call.get(topic, name, index)) for name in names)
        return {name: value for name, value in found if value is not None}

    def _json(self, topic: Topic, name: str) -> Any:
        return json.loads(self._call.get(topic, name) or "null")

    @property
    def metrics(self) -> dict[str, float]:
        """Of this batch, step or phase."""
        return self._all(Topic.METRIC)

    @property
    def failure(self) -> dict[str, Any] | None:
        """At `exception`, and at the `run_end` after it: as in the result's JSON."""
        failure: dict[str, Any] | None = self._json(Topic.DETAIL, "failure")
        return failure

    @property
    def checkpoint(self) -> Path | None:
        """At `checkpoint_saved`, and at `exception` if one was saved."""
        path = self._call.get(Topic.DETAIL, "checkpoint")
        return Path(path) if path else None

    def kind(self) -> str:
        return str(self._call.kind)

    def batch(self) -> int:
        """The batch of this phase, from 1; 0 outside a batch."""
        return int(self._call.batch)

    def stage(self) -> str | None:
        stage: str | None = self._call.stage
        return stage

    def is_leader(self) -> bool:
        """Whether this is the process that should write files."""
        return bool(self._call.is_leader)

    def metric(self, name: str) -> float | None:
        """One of `metrics`, or a phase's latest score, as in `valid.loss`."""
        value: float | None = self._call.get(Topic.METRIC, name)
        return value

    def matrices(self) -> dict[str, list[list[float]]]:
        return self._json(Topic.DETAIL, "matrices") or {}

    def goal(self, metric: str) -> Goal | None:
        goal: Goal | None = self._json(Topic.GOAL, metric)
        return goal

    def learning_rate(self, optimizer: str) -> float | None:
        rate: float | None = self._call.get(Topic.LEARNING_RATE, optimizer)
        return rate

    def sample_ids(self) -> list[str]:
        """In a batch: those of this rank's share."""
        return self._call.get(Topic.SAMPLES, "id") or []

    def parameters(self) -> dict[str, torch.Tensor]:
        """Copies, by name."""
        return self._all(Topic.PARAMETER)

    def buffers(self) -> dict[str, torch.Tensor]:
        """Copies, by name."""
        return self._all(Topic.BUFFER)

    def gradients(self) -> dict[str, torch.Tensor]:
        """At `gradients_ready`. They may be changed in place, alike on all ranks."""
        return self._all(Topic.GRADIENT)

    def field(self, name: str) -> torch.Tensor | list[str] | None:
        """In a batch: a field of this rank's share, unless that is empty."""
        return self._call.get(Topic.FIELD, name)

    def output(self, name: str = "output") -> torch.Tensor | list[str] | None:
        """At `batch_end`: an output of this rank's share, unless that is empty."""
        return self._call.get(Topic.OUTPUT, name)

    def gathered(self) -> Iterator[dict[str, torch.Tensor | list[str]]]:
        """At `outputs_gathered`: the phase's samples in data order, in blocks with their `id`s."""
        for index in itertools.count():
            if (ids := self._call.get(Topic.GATHERED, "id", index)) is None:
                return
            yield {**self._all(Topic.GATHERED, index), "id": ids}

    def gathered_tensor(self, field: str) -> torch.Tensor:
        """At `outputs_gathered`: a field of every sample, in data order."""
        import torch

        return torch.cat([block[field] for block in self.gathered()])

    def reread(self, sample: int, field: str) -> torch.Tensor | list[str] | None:
        """At `outputs_gathered`: a field of the nth gathered sample, read again, as a batch."""
        return self._call.get(Topic.FIELD, field, sample)

    def record(self, name: str, value: SupportsFloat) -> None:
        """Records a value, which is averaged over the ranks and over the phase."""
        self.record_sum(name, value, 1)

    def record_sum(self, name: str, sum: SupportsFloat, weight: SupportsFloat) -> None:
        """Records `sum / weight`, which is exact however the samples are shared out."""
        self._call.put(Topic.METRIC, name, number=to_number(sum), weight=to_number(weight))

    def record_tensor_histogram(self, name: str, values: torch.Tensor) -> None:
        self._call.put(Topic.HISTOGRAM, name, tensor=values)

    def record_tensor_image(self, name: str, image: torch.Tensor) -> None:
        """As (images,) (channels,) height, width: bytes, or floats from 0 to 1."""
        self._call.put(Topic.IMAGE, name, tensor=image)

    def record_text(self, name: str, text: str) -> None:
        self._call.put(Topic.TEXT, name, text=text)

    def stop(self) -> None:
        """Ends training after this step. The run is still validated, saved and tested."""
        self._call.put(Topic.REQUEST, "stop")

    def stop_early(self) -> None:
        """As `stop`, with `early_stopping` as the result's `stop_reason`."""
        self._call.put(Topic.REQUEST, "stop_early")

    def save(self) -> None:
        """Saves a checkpoint once this step or event is over."""
        self._call.put(Topic.REQUEST, "save")

    def freeze(self, stage: str) -> None:
        self._call.put(Topic.REQUEST, "freeze", text=stage)

    def set_learning_rate(self, optimizer: str, rate: float) -> None:
        """From its next update on, in place of its schedule."""
        self._call.put(Topic.LEARNING_RATE, optimizer, number=rate)

    def set_sampling_weights(self, weights: Iterable[SupportsFloat]) -> None:
        """At `outputs_gathered` in training: the next epoch draws in proportion to these."""
        self._call.put(Topic.SAMPLING, "weights", floats=[to_number(it) for it in weights])
