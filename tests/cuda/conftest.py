"""Puts every command of these tests on the simulated device, which `build.py` has made."""

import os
import sys

import build
import pytest

os.environ.update(build.variables(), ORCHESTRATOR_PYTHON=sys.executable)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
sys.path += [str(build.REPOSITORY / "tests" / each) for each in ["gpu", "python"]]
pytest.register_assert_rewrite("answers", "crashes", "devices", "hosted", "lab", "traces")


@pytest.fixture
def lab(tmp_path):
    from traces import TracedLab

    return TracedLab(tmp_path)
