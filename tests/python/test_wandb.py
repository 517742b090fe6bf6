"""The example for Weights & Biases, in its offline mode."""

import os
import select
import shutil
import socket
import struct
import subprocess

from harness import PATIENCE, REPOSITORY, Finished

COMMAND = "WANDB_MODE=offline WANDB_ERROR_REPORTING=false orchestrator run experiment.toml"


def records(file):
    """It is a log in LevelDB's format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if (left := -at % 32768) < 7:
            at += left
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_the_example_logs_one_entry_from_two_processes_and_reaches_for_no_network(lab):
    for name in ["wandb", "digits"]:
        ignored = shutil.ignore_patterns("runs")
        shutil.copytree(REPOSITORY / "examples" / name, lab.folder / name, ignore=ignored)
    settings = "--processes 2 --set training.epochs=2 --set variables.db=pg://ann:hunter2@localhost"
    with socket.create_server(("127.0.0.1", 0)) as witness:
        # Whatever it sent would come here.
        names = ["WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
        variables = dict.fromkeys(names, f"http://127.0.0.1:{witness.getsockname()[1]}")
        for name in ["CACHE", "CONFIG", "DATA"]:
            variables[f"WANDB_{name}_DIR"] = str(lab.folder)
        process = subprocess.run(
            f"{COMMAND} {settings}",
            shell=True,
            cwd=lab.folder / "wandb",
            env={**os.environ, **variables, "ORCHESTRATOR_DATA_CACHE": "data-cache"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert select.select([witness], [], [], 0)[0] == []
    assert process.returncode == 0, process.stderr
    run = Finished(process)

    [file] = (lab.folder / "wandb/runs").glob("*/*/wandb/offline-run-*/*.wandb")
    assert b"hunter2" not in file.read_bytes()
    logged = list(records(file))
    entry = next(it.run for it in logged if it.HasField("run"))
    config = {it.key: it.value_json for it in entry.config.update}
    assert entry.project == "digits" and '"mlp"' in config["model"]
    rows = [
        {it.key or ".".join(it.nested_key): float(it.value_json) for it in record.history.item}
        for record in logged
    ]

    def curve(key):
        return [(row["_step"], row[key]) for row in rows if key in row]

    for phase in ["train", "valid", "test"]:
        expected = [(it["step"], it["metrics"]["loss"]) for it in run.records(phase, "epoch")]
        assert curve(f"{phase}/loss") == expected != []
    assert [step for step, _ in curve("step/loss")] == list(range(10, run.json["steps"] + 1, 10))
    assert [it.exit.exit_code for it in logged if it.HasField("exit")] == [0]
