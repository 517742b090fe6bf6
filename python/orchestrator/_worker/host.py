"""What the extension module offers, as `orchestrator/python/src/host.rs` defines it."""

from typing import Any, Protocol

import torch

# A table of the experiment, or the run's context.
Table = dict[str, Any]


def device_of(context: Table) -> torch.device:
    return torch.device("cuda", context["gpus"][0]) if context["gpus"] else torch.device("cpu")


class Host(Protocol):
    job: str
    threads: int

    def warn(self, text: str) -> None: ...
    def progress(self) -> None: ...
    def set_loading(self, is_loading: bool) -> None: ...
    def reading(self, rows: list[int], loader: int) -> None: ...
    def stacks_file(self) -> int: ...
    def die_with_parent(self) -> None: ...
