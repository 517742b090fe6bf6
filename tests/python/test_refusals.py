"""What can't work is refused with exit 2, and with the fix."""

import subprocess
import sys

import pytest
from harness import assert_says, part

NET = part("Net")
CASES = {
    "module": ({"model": {"python": "absent:Net"}}, ["model.python", "-m pip install absent"]),
    "file": ({"model": {"python": "absent.py:Net"}}, ["model.python", "no file"]),
    "name": ({"model": part("Nett")}, ["model.python", "did you mean `Net`?"]),
    "form": ({"model": {"python": "parts.py"}}, ["model.python", "FILE.py:NAME"]),
    "key": ({"model": {**NET, "width": 3}}, ["model.width", "unknown key"]),
    "argument": ({"model": part("Net", widht=3)}, ["model.args", "'widht'", "are width, dropout"]),
    "lazy": ({"model": part("lazy")}, ["no values yet in `weight`", "call the module once"]),
    "inputs": ({"model": {**NET, "inputs": ["inptu"]}}, ["model.inputs", "did you mean `input`?"]),
    "losses": ({"model": {**NET, "losses": ["own"]}}, ["model.losses", "no result of `forward`"]),
    "reentrant": ({"model": part("Checkpointed", own_function=True)}, ["`first.weight`", "lost"]),
    "stream": ({"data": {"train": part("Stream")}}, ["data.train.python", "`__len__`"]),
    "ragged": ({"data": {"train": part("Tokens", count=9)}}, ["give the split a `collate`"]),
    "event": ({"handlers": {"it": part("Misspelt")}}, ["did you mean `on_step_end`?"]),
    "sum": (
        {"losses": {"it": {"python": "torch.nn:NLLLoss", "args": {"reduction": "sum"}}}},
        ["losses.it.args", "number of processes"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused(lab, case):
    tables, words = CASES[case]
    assert "_worker" not in lab.refused(*words, **tables).stderr


def test_a_constructors_exception_shows_its_own_traceback(lab):
    refused = lab.refused("RuntimeError", "negative dimension", model=part("Net", width=-1))
    assert_says(refused.stderr, "parts.py", "nn.Linear(4, width)")
    assert "_worker" not in refused.stderr


def test_an_interpreter_needs_this_version_of_torch(lab):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "env"], check=True)
    launch = {"python": "env/bin/python"}
    lab.refused("has no PyTorch", "env/bin/python -m pip install torch==2.15.0", launch=launch)

    torch = next(lab.folder.glob("env/lib/*/site-packages")) / "torch"
    version = "".join(f"#define TORCH_VERSION_{it}\n" for it in ["MAJOR 2", "MINOR 9", "PATCH 1"])
    for name in [
        "__init__.py",
        "lib/libtorch_cpu.so",
        "lib/libc10.so",
        "include/torch/headeronly/version.h",
    ]:
        (torch / name).parent.mkdir(parents=True, exist_ok=True)
        (torch / name).write_text(version)
    lab.refused("has version 2.9.1, and not 2.15.0", "pip install torch==2.15.0", launch=launch)
