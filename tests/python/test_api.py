"""The package: its functions, what `new --python` writes, and the wheel."""

import contextlib
import io
import json
import os
import signal
import site
import subprocess
import sys
import threading
import time
import tomllib
import zipfile

import numpy
import pytest
import torch
from harness import BINARIES, PATIENCE, REPOSITORY, assert_says
from safetensors.torch import load_file

import orchestrator

DIGITS = REPOSITORY / "examples/digits/test.csv"
ON_DIGITS = {
    "model": {"type": "mlp", "hidden": [8, 6], "dropout": 0.1},
    "data": {
        "target": "label",
        "id": "name",
        "train": {"path": DIGITS},
        "valid": {"fraction": 0.2},
    },
    "training": {"epochs": 2, "max_steps": None},
    "variables": {"text": 'a "quoted"\n\\ é'},
}


@pytest.fixture(autouse=True)
def in_lab(lab):
    with contextlib.chdir(lab.folder):
        yield


def test_the_functions_follow_their_commands():
    result = orchestrator.run(
        ON_DIGITS, set={"optimizers.adam.lr": numpy.float32(0.5)}, processes=2
    )
    assert (result["world_size"], result["epochs"]) == (2, 2)
    with open(f"{result['run_dir']}/experiment.toml", "rb") as file:
        stored = tomllib.load(file)
    assert (stored["optimizers"]["adam"]["lr"], stored["variables"]) == (
        0.5,
        ON_DIGITS["variables"],
    )
    assert orchestrator.resume(result["run_dir"], set={"training.epochs": 3})["epochs"] == 3
    assert len(orchestrator.check(ON_DIGITS)["plan"]["classes"]) == 10
    space = {"model.dropout": {"choices": [0, 0.5]}}
    swept = orchestrator.sweep({**ON_DIGITS, "sweep": {"sampler": "grid", "space": space}})
    assert len(swept["trials"]) == 2
    with pytest.raises(orchestrator.RunError, match="invalid: .*epohcs") as raised:
        orchestrator.run(ON_DIGITS, set={"training.epohcs": 1})
    assert raised.value.result["status"] == "invalid"


def test_a_notebook_sees_progress_and_its_interrupt_saves():
    def interrupt(shown):
        deadline = time.monotonic() + PATIENCE
        while "epoch 2" not in shown.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    # A test that was started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        threading.Thread(target=interrupt, args=[shown]).start()
        with pytest.raises(orchestrator.RunError, match="interrupted") as raised:
            orchestrator.run(ON_DIGITS, set={"training.epochs": 10**6})
    assert raised.value.result["failure"]["saved_step"] > 0
    assert_says(shown.getvalue(), "orchestrator resume")


@pytest.mark.parametrize("kind", ["mlp", "convnet", "torchscript"])
def test_a_native_run_loads_as_a_module(kind):
    changes = {}
    if kind == "convnet":
        changes = {"model.channels": [3, 4], "model.batch_norm": True, "data.shape": [1, 8, 8]}
    if kind == "torchscript":
        torch.jit.script(torch.nn.Linear(64, 10)).save("net.pt")
        changes = {"model": {"type": kind, "path": "net.pt"}}
    run = orchestrator.run(ON_DIGITS, set={**changes, "model.type": kind})["run_dir"]
    orchestrator.predict(run, data=DIGITS, output="rows.safetensors", checkpoint="last")
    pixels = torch.tensor(
        numpy.loadtxt(DIGITS, "f4", delimiter=",", skiprows=1, usecols=range(1, 65))
    )
    module = orchestrator.load(run, checkpoint="last")
    assert not module.training
    torch.testing.assert_close(
        module(pixels), load_file("rows.safetensors")["output"], rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("kind", ["model", "handler", "dataset", "optimizer"])
def test_new_writes_a_start_that_learns(lab, kind):
    experiment = lab.command("new", kind, "mine", "--python").json["experiment"]
    run = lab.command("run", experiment)
    assert run.metrics["valid"]["accuracy"] > 0.9
    assert run.json["stop_reason"] == ("handler" if kind == "handler" else "epochs")


def environment_with_torch(lab):
    """A new one, which sees this one's packages in place of downloading them again."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    packages = next(lab.folder.glob("env/lib/*/site-packages"))
    (packages / "others.pth").write_text(site.getsitepackages()[0])
    return lab.folder / "env/bin"


def assert_installed(lab, programs):
    """With no Rust, no other libtorch and no variable."""
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(lab.folder / "home")}

    def output(*command):
        return subprocess.run(command, env=bare, check=True, stdout=subprocess.PIPE).stdout

    output(programs / "orchestrator", "new", "model", "mine", "--python")
    result = json.loads(output(programs / "orchestrator", "run", "mine/experiment.toml"))
    assert result["metrics"]["valid"]["accuracy"] > 0.9
    script = "import sys; from orchestrator import *; print(load(run(sys.argv[1])['run_dir']))"
    assert b"Mlp" in output(programs / "python", "-c", script, DIGITS.with_name("experiment.toml"))
    checks = json.loads(output(programs / "orchestrator", "doctor"))["checks"]
    assert "site-packages/torch" in next(it["found"] for it in checks if it["name"] == "libtorch")
    assert not list(lab.folder.glob("home/**/*.so"))


def test_the_wheel_is_all_that_a_run_needs(lab):
    make = ["make", "-C", REPOSITORY, "wheel", f"BINARIES={BINARIES}", f"DIST={lab.folder}"]
    subprocess.run(make, check=True)
    [wheel] = lab.folder.glob("torch_orchestrator-*-cp311-abi3-manylinux_2_*_x86_64.whl")
    assert "orchestrator/py.typed" in zipfile.ZipFile(wheel).namelist()
    programs = environment_with_torch(lab)
    subprocess.run([programs / "python", "-m", "pip", "install", "--no-index", wheel], check=True)
    assert_installed(lab, programs)


@pytest.mark.release
def test_pip_builds_it_from_a_git_url(lab):
    programs = environment_with_torch(lab)
    subprocess.run(
        [programs / "python", "-m", "pip", "install", f"git+file://{REPOSITORY}"], check=True
    )
    assert_installed(lab, programs)
