"""These tests drive the real binary, which `cargo test` has built, on code in Python."""

import os
import sys

import pytest
from harness import BINARIES, Lab

os.environ["PATH"] = os.pathsep.join(
    [str(BINARIES), os.path.dirname(sys.executable), os.environ["PATH"]]
)
# The expected numbers are the CPU's.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
