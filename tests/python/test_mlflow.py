"""`[handlers.mlflow]` with a real `mlflow server`, which all of these share."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import ssl
import subprocess
import uuid

import pytest
from harness import BINARIES, PATIENCE, assert_says
from mlflow_servers import Gateway, real_server, wait_for
from orchestrator._commands import entries

pytestmark = pytest.mark.xdist_group("mlflow")

RUN = ["run", "experiment.toml", "--run-dir", "run", "--resume"]
SWEEP = ["sweep", "experiment.toml", "--run-dir", "search"]
WARNING = "can't send to MLflow"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with real_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture
def gateway(server):
    with Gateway(server) as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    for name in list(os.environ):
        if name.startswith("MLFLOW_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)


def write(lab, model=None, mlflow=None, **tables):
    """Three epochs of four steps. Gives the name of its experiment, which no other test has."""
    (lab.folder / "rows.csv").write_text("x,label\n" + "".join(f"{x},{x % 2}\n" for x in range(8)))
    painter = {"plugin": str(BINARIES / "libtest_recorder.so"), "type": "painter"}
    experiment = {
        "name": uuid.uuid4().hex,
        "model": painter | (model or {}),
        "data": {"target": "label"}
        | dict.fromkeys(["train", "valid", "test"], {"path": "rows.csv"}),
        "training": {"epochs": 3, "batch_size": 2, "log_every": 1},
        "checkpoint": {"every": "2 steps", "keep": "all"},
        "launch": {"threads": 1, "grace": "30m"},
        "losses": {"cross_entropy": {}},
        "optimizers": {"sgd": {"lr": 0.01}},
        "handlers": {"mlflow": {"timeout": PATIENCE} | (mlflow or {})},
    } | tables
    (lab.folder / "experiment.toml").write_text("\n".join(entries(experiment)))
    return experiment["name"]


@contextlib.contextmanager
def started(lab, *arguments):
    """Its messages go to the file `stderr`."""
    with (lab.folder / "stderr").open("w") as stderr:
        command = [BINARIES / "orchestrator", *arguments]
        variables = {**os.environ, "ORCHESTRATOR_DATA_CACHE": "data-cache"}
        process = subprocess.Popen(
            command, cwd=lab.folder, env=variables, stdout=subprocess.DEVNULL, stderr=stderr
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def assert_has_the_run(entry, folder):
    """Every number of `metrics.jsonl`, once."""
    curves = {}
    for line in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        series = "step" if line["scope"] == "step" else line["phase"]
        for name, value in line["metrics"].items():
            curves.setdefault(f"{series}.{name}", []).append((line["step"], value))
    assert "valid.loss" in curves
    assert {key: entry.curve(key) for key in entry.latest} == curves


def assert_nowhere_in(folder, *secrets):
    for file in filter(lambda it: it.is_file(), folder.rglob("*")):
        assert not [it for it in secrets if it.encode() in file.read_bytes()], file


def test_a_run_is_sent_whole(lab, server):
    name = write(lab, mlflow={"artifacts": ["experiment.toml", "checkpoints", "absent.txt"]})
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@localhost"]
    for arguments in [["init"], ["add", "experiment.toml"], ["commit", "-m", "First"]]:
        subprocess.run([*git, *arguments], cwd=lab.folder, check=True)
    run = lab.command(*RUN)
    assert WARNING not in run.stderr and "no absent.txt to send" in run.stderr

    [entry] = server.entries(name)
    assert (entry.name, entry.status) == ("run", "FINISHED")
    assert entry.info["start_time"] <= entry.info["end_time"]
    assert_has_the_run(entry, lab.folder / "run")
    assert entry.curve("step.count") == [(step, step) for step in range(1, 13)]
    keys = ["model.type", "optimizers.sgd.lr", "training.epochs", "training.shuffle"]
    assert [entry.params[key] for key in keys] == ["painter", "0.01", "3", "true"]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=lab.folder, text=True)
    assert entry.tags["mlflow.source.git.commit"] == commit.strip()
    for file in ["experiment.toml", "checkpoints/step-00000012/model.safetensors"]:
        assert entry.artifact(file) == (lab.folder / "run" / file).read_bytes()


def test_a_crash_fails_the_entry_and_a_resume_from_an_earlier_step_repeats_nothing(lab, server):
    name = write(lab, model={"panic_at": 11})
    lab.command(*RUN, code=1)
    [entry] = server.entries(name)
    assert entry.status == "FAILED"
    assert_says(entry.tags["orchestrator.failure"], "the <paint> ran out")
    assert len(entry.curve("step.loss")) == 10

    for checkpoint in sorted((lab.folder / "run/checkpoints").glob("step-*"))[2:]:
        shutil.rmtree(checkpoint)
    (lab.folder / "run/result.json").unlink()
    (lab.folder / "run").rename(lab.folder / "moved")
    run = lab.command("resume", "moved", "--set=model.panic_at=99", "--set=training.epochs=4")
    assert "MLflow refused" not in run.stderr
    [entry] = server.entries(name)
    assert entry.status == "FINISHED" and "orchestrator.failure" not in entry.tags
    assert_has_the_run(entry, lab.folder / "moved")
    assert entry.params["training.epochs"] == "3"
    assert entry.tags["orchestrator.changed.training.epochs"] == "4"


def test_a_run_is_seen_while_it_trains_and_is_killed_with_its_supervisor(lab, server):
    name = write(lab, model={"wait_at": [6]})
    with started(lab, *RUN) as process:
        [entry] = wait_for(lambda: [it for it in server.entries(name) if "valid.loss" in it.latest])
        assert entry.status == "RUNNING"
        process.kill()
        (lab.folder / "go-6").touch()
        wait_for(lambda: server.entries(name)[0].status == "KILLED")
    lab.command(*RUN)
    [entry] = server.entries(name)
    assert entry.status == "FINISHED"
    assert_has_the_run(entry, lab.folder / "run")


def test_names_stay_text_and_requests_keep_to_the_limits(lab, server, gateway):
    gateway.open()
    experiment = f"it's \"{uuid.uuid4()}\" & a=b%20/../猫' OR '1'='1"
    odd = ["a@b", "a_b", "x/../y", "बिल्ली", "Ⓐ", "é" * 300]
    variables = {f"long{index}": '"' * 7000 for index in range(120)} | dict.fromkeys(odd, [1, "b"])
    metrics = {name: {"type": "accuracy"} for name in odd + [f"m{it}" for it in range(200)]}
    metrics["undefined"] = {"type": "auroc"}
    (lab.folder / "one-class.csv").write_text("x,label\n1,1\n2,1\n")
    mlflow = {"uri": gateway.uri, "experiment": experiment}
    write(lab, mlflow=mlflow, variables=variables, metrics=metrics)
    folder = "it's `a` run"
    run = lab.command(*RUN[:3], folder, "--set=data.test.path=one-class.csv")
    assert "MLflow refused" not in run.stderr and WARNING not in run.stderr

    [entry] = server.entries(experiment)
    assert (entry.name, entry.status) == (folder, "FINISHED")
    assert entry.params["variables.long119"] == '"' * 5997 + "…"
    assert entry.params["variables.x_.._y"] == '[1,"b"]'
    assert sum(key.startswith("variables.") for key in entry.params) == len(variables)
    assert sum(key.startswith("valid.") for key in entry.latest) == len(run.metrics["valid"])
    assert {"valid.a_b", "valid.a_b_2"} <= set(entry.latest)
    assert entry.curve("test.undefined") == [(12, "NaN")]
    batches = [it.body for it in gateway.requests if it.path.endswith("log-batch")]
    assert max(map(len, batches)) <= 1e6
    assert sum(len(json.loads(it).get("metrics", [])) for it in batches) > 1000


def test_what_an_absent_server_missed_is_sent_when_it_is_back(lab, server, gateway):
    name = write(lab, model={"wait_at": [6]}, mlflow={"uri": gateway.uri})
    with started(lab, *RUN) as process:
        wait_for(lambda: WARNING in (lab.folder / "stderr").read_text())
        gateway.open()
        wait_for(lambda: [it for it in server.entries(name) if "valid.loss" in it.latest])
        (lab.folder / "go-6").touch()
        assert process.wait(PATIENCE) == 0
    [entry] = server.entries(name)
    assert_has_the_run(entry, lab.folder / "run")


def test_a_run_that_completed_without_its_server_is_sent_by_resume(lab, server, gateway):
    name = write(lab, mlflow={"uri": gateway.uri})
    first = lab.command(*RUN)
    assert first.stderr.count(WARNING) == 1
    gateway.open()
    assert lab.command("resume", "run").metrics == first.metrics
    [entry] = server.entries(name)
    assert entry.status == "FINISHED"
    assert_has_the_run(entry, lab.folder / "run")
    for file in ["experiment.toml", "provenance.json", "metrics.jsonl"]:
        assert entry.artifact(file) == (lab.folder / "run" / file).read_bytes()


def test_busy_answers_and_lost_ones_make_no_second_entry_and_no_repeat(lab, server, gateway):
    turns, to_lose = itertools.count(), [b'"run_name"', b'"metrics":[']

    def answer(request, forward):
        if (turn := next(turns)) % 4 == 0:
            return [429, 503][turn // 4 % 2], b""
        answer = forward()
        if to_lose and to_lose[0] in request.body:
            to_lose.pop(0)
            return None
        return answer

    gateway.open(answer)
    name = write(lab, model={"wait_at": [6]}, mlflow={"uri": gateway.uri})
    with started(lab, *RUN) as process:
        wait_for(lambda: not to_lose)
        (lab.folder / "go-6").touch()
        assert process.wait(PATIENCE) == 0
    [entry] = server.entries(name)
    assert entry.status == "FINISHED"
    assert_has_the_run(entry, lab.folder / "run")
    # The real server would hide a point that came twice with the same time.
    batches = {it.body for it in gateway.requests if b'"metrics":[' in it.body}
    points = [(it["key"], it["step"]) for body in batches for it in json.loads(body)["metrics"]]
    assert len(points) == len(set(points))


def test_refused_parameters_and_artifacts_do_not_hold_up_the_rest(lab, server, gateway):
    refusal = json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": "too long"}).encode()
    gateway.open(lambda it, forward: (400, refusal) if b'"params"' in it.body else forward())
    name = write(lab, mlflow={"uri": gateway.uri})
    server.post("experiments/create", name=name, artifact_location=str(lab.folder / "elsewhere"))
    stderr = lab.command(*RUN).stderr
    assert_says(stderr, "INVALID_PARAMETER_VALUE: too long", "--serve-artifacts")
    [entry] = server.entries(name)
    assert entry.status == "FINISHED"
    assert_has_the_run(entry, lab.folder / "run")

    server.post("experiments/delete", experiment_id=entry.info["experiment_id"])
    assert_says(lab.command(*RUN).stderr, "its experiment is deleted")


@pytest.mark.parametrize("way", ["token", "password", "address"])
def test_a_login_goes_in_the_header_and_nowhere_else(lab, server, gateway, monkeypatch, way):
    basic = base64.b64encode(b"annabel:hunter2/@").decode()
    address = gateway.uri.replace("://", "://annabel:hunter2%2F%40@")
    variables, header = {
        "token": ({"TOKEN": "hunter2"}, "Bearer hunter2"),
        "password": ({"USERNAME": "annabel", "PASSWORD": "hunter2/@"}, f"Basic {basic}"),
        "address": ({"URI": address}, f"Basic {basic}"),
    }[way]
    for key, value in ({"URI": gateway.uri} | variables).items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{key}", value)
    echo = json.dumps({"error_code": "BAD_REQUEST", "message": f"{header} at {gateway.uri}"})
    gateway.open(lambda *_: (401 if way == "token" else 400, echo.encode()))
    monkeypatch.setenv("HF_TOKEN", "hf_marlin")
    database = "postgres://bob:swordfish@localhost/rows"
    name = write(lab, variables={"database": database, "hub": "hf_marlin"})
    refused = lab.command(*RUN).stderr
    assert_says(refused, "check MLFLOW_TRACKING_TOKEN" if way == "token" else "Basic *** at ***")

    gateway.answer = lambda request, forward: forward()
    (lab.folder / "stderr").write_text(refused + lab.command(*RUN).stderr)
    [entry] = server.entries(name)
    assert entry.params["variables.database"] == "postgres://bob:***@localhost/rows"
    assert b"bob:***@" in entry.artifact("experiment.toml")
    assert {it.headers["Authorization"] for it in gateway.requests} == {header}
    secrets = ["hunter2", "annabel", basic, gateway.uri.removeprefix("http://")]
    assert_nowhere_in(lab.folder, *secrets)
    sent = b"".join(it.path.encode() + it.body for it in gateway.requests)
    assert not [it for it in [*secrets, "swordfish", "hf_marlin"] if it.encode() in sent]


def test_https_needs_a_trusted_certificate(lab, server, gateway, monkeypatch):
    def certificate(name, *options):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        command = ["openssl", "req", "-x509", *key, *files, "-subj", f"/CN={name}", *options]
        subprocess.run(command, cwd=lab.folder, check=True)
        both = [(lab.folder / it).read_text() for it in files[1::2]]
        (lab.folder / f"{name}.pem").write_text("".join(both))
        return str(lab.folder / f"{name}.pem")

    authority = certificate("authority")
    signed = ["-CA", authority, "-addext", "basicConstraints=CA:FALSE"]
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    tls.load_cert_chain(certificate("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1"))
    tls.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setenv("MLFLOW_TRACKING_CLIENT_CERT_PATH", certificate("client", *signed))
    gateway.open(tls=tls)
    name = write(lab, mlflow={"uri": gateway.uri})
    assert_says(lab.command(*RUN).stderr, WARNING, "certificate")
    assert gateway.requests == []

    for variable, value in [
        ("MLFLOW_TRACKING_SERVER_CERT_PATH", authority),
        ("SSL_CERT_FILE", authority),
        ("MLFLOW_TRACKING_INSECURE_TLS", "true"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert WARNING not in lab.command(*RUN).stderr
    [entry] = server.entries(name)
    assert_has_the_run(entry, lab.folder / "run")

    with Gateway(server) as proxy:
        proxy.open(lambda *_: (403, b""))
        monkeypatch.setenv("HTTPS_PROXY", proxy.uri)
        assert WARNING in lab.command(*RUN).stderr
        assert proxy.requests[0].path == gateway.uri.removeprefix("https://")


def family(server, name):
    """The parent, and its children."""
    parent, *children = server.entries(name)
    assert parent.name == "search"
    assert {it.tags["mlflow.parentRunId"] for it in children} == {parent.id}
    return parent, children


def test_a_sweep_keeps_its_entries_through_a_stop_and_a_resume(lab, server):
    sweep = {"parallel": 2, "space": {"model.panic_at": {"choices": [0, 10**9]}}}
    name = write(lab, training={"epochs": 10**8}, checkpoint={}, sweep=sweep)
    # On one core, trials take turns.
    running = ["RUNNING"] * (1 + min(2, len(os.sched_getaffinity(0))))
    for _ in range(2):
        with started(lab, *SWEEP, "--resume") as process:
            wait_for(lambda: [it.status for it in server.entries(name)] == running)
            process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE)
        parent, children = family(server, name)
        assert [it.status for it in [parent, *children]] == ["KILLED"] * len(running)


def test_trials_are_children_of_one_parent(lab, server):
    space = {"model.panic_at": {"choices": [99, 7, 98]}}
    name = write(lab, sweep={"sampler": "grid", "parallel": 2, "space": space})
    trials = lab.command(*SWEEP).json["trials"]
    parent, children = family(server, name)
    assert parent.status == "FINISHED"
    assert [(it.name, it.params["model.panic_at"], it.status) for it in children] == [
        ("trials/0001", "99", "FINISHED"),
        ("trials/0002", "7", "FAILED"),
        ("trials/0003", "98", "FINISHED"),
    ]
    assert_has_the_run(children[0], lab.folder / trials[0]["run_dir"])


def test_a_sweep_that_ends_with_a_pruned_trial_is_finished(lab, server):
    # The second is worse from the start, and would go on for days.
    tables = [{"epochs": 3, "batch_size": 2}, {"epochs": 10**8, "batch_size": 2, "max_batches": 1}]
    sweep = {"sampler": "grid", "pruner": "asha", "space": {"training": {"choices": tables}}}
    name = write(lab, sweep=sweep, objective={"metric": "valid.count", "goal": "max"})
    assert [it["status"] for it in lab.command(*SWEEP).json["trials"]] == ["completed", "pruned"]
    parent, [_, pruned] = family(server, name)
    assert (pruned.status, pruned.tags["orchestrator.failure"]) == ("KILLED", "pruned")
    assert parent.status == "FINISHED"


def test_a_sweep_fails_with_the_one_trial_whose_second_run_fails(lab, server):
    name = write(lab, sweep={"repeat": {"model.panic_at": [99, 7]}})
    lab.command(*SWEEP, code=1)
    parent, children = family(server, name)
    assert [it.status for it in [parent, *children]] == ["FAILED", "FINISHED", "FAILED"]


def test_a_sweep_says_once_that_its_runs_miss_the_server(lab, gateway, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.uri)
    gateway.open(lambda *_: (403, b"{}"))
    write(lab, sweep={"repeat": {"seed": [3, 4]}})
    assert lab.command(*SWEEP).stderr.count("can't send to MLflow") == 1


def test_each_run_of_a_repeated_trial_is_a_child(lab, server):
    name = write(lab, sweep={"repeat": {"seed": [3, 4]}})
    lab.command(*SWEEP)
    parent, children = family(server, name)
    assert parent.status == "FINISHED"
    found = [(it.tags["orchestrator.trial"], it.params["seed"]) for it in children]
    assert found == [("1", "3"), ("1", "4")]
