"""However Python code fails, the run saves, and resumes to the same bits."""

import json

import pytest
from harness import Lab, assert_says, part

TABLES = {
    "model": part("Noisy"),
    "data": {"train": part("Points", count=20, noise=0.1), "valid": {"fraction": 0.2}},
    "training": {"epochs": 3, "shuffle": True},
    "optimizers": {"own": {**part("Replacing"), "lr": 0.1}},
    "handlers": {"witness": part("Witness")},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("unbroken")).run(2, **TABLES)


# The dry run is a model's first call, and its first backward pass too.
@pytest.mark.parametrize(
    "fault, kind, saved, words",
    [
        ("forward raise 5 1", "error", 3, ["model failed in step: ValueError: as", "in forward"]),
        ("backward raise 5 0", "error", 3, ["failed in backward: ValueError: as", "in backward"]),
        ("update exit 4 1", "error", 4, ["optimizers.own failed in update: SystemExit: 3"]),
        (
            "handler raise 3 0",
            "error",
            3,
            ["handlers.witness failed in step_end", "in on_step_end"],
        ),
        ("forward segfault 5 0", "signal", 3, ["rank 0 was killed by SIGSEGV"]),
        ("forward kill-all 5 0", "signal", 2, ["was killed by SIGKILL"]),
        (
            "forward hang 5 0",
            "stall",
            3,
            ["rank 0 stood here", "in hang_with", "rank 1 was in none"],
        ),
    ],
)
@pytest.mark.xdist_group("failures")
def test_a_failure_is_shown_saved_and_resumed(lab, unbroken, fault, kind, saved, words):
    launch = {"stall_timeout": "5s", "grace": "6s"} if kind == "stall" else {}
    run = lab.run(
        2, name="run", code=1, fault=fault, **TABLES, **({"launch": launch} if launch else {})
    )
    assert run.failure["kind"] == kind
    # A rank that didn't fail may have finished the update, and a snapshot may be newer.
    assert run.failure["saved_step"] in ([saved - 1, saved] if "update" in fault else [saved, 3])
    assert_says(run.stderr, *words)
    assert "_worker" not in run.stderr or kind == "signal"
    if kind != "stall":
        exception, end = map(json.loads, (lab.folder / "heard.jsonl").read_text().splitlines())
        assert (exception["failure"], end["kind"]) == (run.failure, "run_end")
        assert exception["checkpoint"] == run.last.name
    lab.command("resume", "run", "--set=launch.stall_timeout=10m").assert_same_bits(unbroken)


@pytest.mark.xdist_group("failures")
def test_ctrl_c_raises_nothing_in_the_model_or_its_loaders(lab, unbroken):
    run = lab.run(2, name="run", code=130, fault="forward interrupt 4 0", **TABLES)
    assert run.failure["kind"] == "interrupt" and "KeyboardInterrupt" not in run.stderr
    lab.command("resume", "run").assert_same_bits(unbroken)


def test_a_hang_that_holds_the_lock_in_the_only_rank_is_saved(lab):
    run = lab.run(code=1, fault="forward hang 4 0", launch={"stall_timeout": "4s"})
    assert (run.failure["kind"], run.failure["saved_step"]) == ("stall", 2)
