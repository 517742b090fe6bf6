"""These tests drive the real binary, which `cargo test` has built, on code in Python."""

import os
import sys

import pytest
import torch
from harness import BINARIES, Lab

os.environ["PATH"] = os.pathsep.join(
    [str(BINARIES), os.path.dirname(sys.executable), os.environ["PATH"]]
)
# The expected numbers are the CPU's.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
torch.set_num_threads(1)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
