"""Datasets, and the loaders that read them."""

import json

import pytest
from harness import assert_says, part

GATHERED = {
    "data": {"train": part("Draws", count=19)},
    "handlers": {"gatherer": part("Gatherer")},
    "training": {"shuffle": True},
}


def draws(lab, name):
    lines = (lab.folder / name / "draws.jsonl").read_text().splitlines()
    return zip(*map(json.loads, lines), strict=True)


def test_a_samples_draws_depend_on_neither_processes_nor_loaders_nor_a_resume(lab):
    lab.run(name="inline", launch={"loaders": 0}, **GATHERED)
    (first, second), in_loaders = draws(lab, "inline")
    assert in_loaders == ([False], [False])
    assert sorted(first) == sorted(f"p{row}" for row in range(19))
    assert len({it for epoch in [first, second] for row in epoch.values() for it in row}) == 114

    lab.run(2, name="ahead", code=1, fault="forward raise 6 1", launch={"loaders": 2}, **GATHERED)
    lab.command("resume", "ahead", "--processes=1", "--set=launch.loaders=3")
    assert list(draws(lab, "ahead")) == [(first, second), ([True], [True])]


@pytest.mark.parametrize(
    "action, loaders, kind, words",
    [
        ("raise", 2, "error", ["ValueError: as planned (reading sample 17)", "in __getitem__"]),
        ("raise", 0, "error", ["ValueError: as planned (reading sample 17)", "in __getitem__"]),
        ("segfault", 2, "signal", ["a loader was killed by SIGSEGV while reading sample 17"]),
        ("hang", 2, "stall", ["rank 0 waited for a loader", "in __getitem__"]),
    ],
)
def test_a_failing_sample_is_named_and_costs_no_earlier_step(lab, action, loaders, kind, words):
    launch = {"loaders": loaders, "stall_timeout": "4s" if action == "hang" else "10m"}
    run = lab.run(code=1, fault=f"sample {action} 17 0", launch=launch)
    assert (run.failure["kind"], run.failure["sample_ids"]) == (kind, [17])
    assert run.failure["saved_step"] == 2
    assert_says(run.stderr, *words)
    assert "_worker" not in run.stderr or action == "segfault"


def test_a_random_split_cuts_alike_for_each_part(lab):
    data = {"train": part("random_part", part=0), "valid": part("random_part", part=1)}
    lab.run(name="run", **{**GATHERED, "data": data})
    lab.command("predict", "run", "--split=valid", "--output=valid.jsonl")
    valid = [
        json.loads(line)["id"] for line in (lab.folder / "valid.jsonl").read_text().splitlines()
    ]
    (train, _), _ = draws(lab, "run")
    assert sorted([*train, *valid]) == sorted(f"p{row}" for row in range(20))


def test_hugging_faces_datasets_need_no_collate(lab):
    columns = {"input": [[row / 2, 1.0, 2.0, 3.0] for row in range(6)], "target": [0, 1, 2] * 2}
    train = {"python": "datasets:Dataset.from_dict", "args": {"mapping": columns}}
    run = lab.run(data={"train": train, "valid": {"fraction": 0.34}}, training={"batch_size": 2})
    assert run.json["steps"] == 4 and run.metrics["valid"]["loss"] > 0
