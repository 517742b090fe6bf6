"""`extends` and provenance, for experiments in Python."""

import contextlib
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jsonschema
from harness import BINARIES

import orchestrator

NET = "import torch\ndef net(width):\n    return torch.nn.Linear(1, width)\n"
BASE = """model = { python = "net.py:net", args = { width = 5 } }
data = { target = "y", train.path = "rows.csv" }
"""


def test_a_dict_extends_a_file_and_the_run_records_its_python(lab):
    with contextlib.chdir(lab.folder):
        Path("shared").mkdir()
        for name, text in [("net.py", NET), ("base.toml", BASE), ("rows.csv", "x,y\n0,0\n1,1\n")]:
            Path("shared", name).write_text(text)
        result = orchestrator.run({"extends": "shared/base.toml", "model": {"args": {"width": 2}}})
    assert orchestrator.load(result["run_dir"]).out_features == 2
    [own] = json.loads(Path(result["run_dir"], "provenance.json").read_text())["invocations"]
    assert own["versions"]["python"] == "{}.{}".format(*sys.version_info)
    assert own["packages"]["torch"] == version("torch")


def test_the_schema_takes_part_of_an_experiment_only_with_extends():
    printed = subprocess.check_output([BINARIES / "orchestrator", "schema", "experiment"])
    is_valid = jsonschema.Draft7Validator(json.loads(printed)).is_valid
    part = {"model": {"hidden": [4]}, "optimizers": {"head": {"lr": 0.1}}}
    assert is_valid({"extends": "a.toml", **part})
    assert is_valid({"extends": ["a.toml", "b.toml"]})
    assert not is_valid(part)
    assert not is_valid({"extends": 1})
    assert not is_valid({"extends": "a.toml", "training": {"epoch": 1}})
