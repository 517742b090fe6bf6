"""No random state is stored: each generator is seeded before the user's code runs."""

import importlib.util
import random
from collections.abc import Callable

import torch

seed_numpy: Callable[[int], None] | None = None
if importlib.util.find_spec("numpy"):
    seed_numpy = importlib.import_module("numpy.random").seed


def follow_torch() -> None:
    """The loop has seeded libtorch, and knows nothing of the others."""
    seed = torch.default_generator.initial_seed()
    random.seed(seed)
    if seed_numpy:
        seed_numpy(seed >> 32)


def seed_all(seed: int) -> None:
    # `torch.manual_seed` would seed the GPUs too, which takes a hundred times as long.
    torch.default_generator.manual_seed(seed)
    follow_torch()
