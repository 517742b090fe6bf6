"""The examples in Python beside plain PyTorch, as in `tests/python`, but on the device."""

import harness
import pytest
from test_examples import *  # noqa: F403
from traces import count, read_trace


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_TRACES", str(tmp_path))
    # On a GPU, transformers would fetch compiled kernels, which only a real one can run.
    monkeypatch.setenv("USE_HUB_KERNELS", "0")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    yield harness.Lab(tmp_path)
    for trace in (read_trace(tmp_path, rank) for rank in range(2)):
        assert count(trace, "kernel") > 0 and count(trace, "race") == 0
