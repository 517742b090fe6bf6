"""Optimizers that start late, class weights, folds of a dataset, and where the time goes."""

import json

import parts
import pytest
import torch
from harness import assert_close, assert_says, cross_entropy, in_batches, part

TRAIN = in_batches(parts.Points(19), 8)


@pytest.mark.parametrize("backend", ["auto", "gloo"])
def test_a_late_optimizer_thaws_its_parameters_and_resumes_across_its_start(lab, backend):
    late = {"type": "adamw", "match": "first.*", "lr": 0.1, "start": "1 epoch"}
    late["scheduler"] = {"type": "cosine_annealing", "interval": "step"}
    tables = {
        "optimizers": {"sgd": {"match": "last.*", "lr": 0.1}, "late": late},
        "training": {"epochs": 3, "clip": {"norm": 0.2}},
        "launch": {"backend": backend, "bucket_mb": 1e-5},
    }
    run, module = lab.run(2, **tables), parts.Net(frozen=True)
    optimizers, schedules = [torch.optim.SGD(module.last.parameters(), 0.1)], []
    for step, batch in enumerate(TRAIN * 3):
        if step == 3:
            optimizers.append(torch.optim.AdamW(module.first.requires_grad_().parameters(), 0.1))
            schedules.append(torch.optim.lr_scheduler.CosineAnnealingLR(optimizers[1], 6))
        module.zero_grad()
        cross_entropy(module, batch).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.2)
        for each in optimizers + schedules:
            each.step()
    assert_close(run.weights(), module.state_dict())
    assert ["lr.late" in it["metrics"] for it in run.records("train", "step")][2:4] == [False, True]

    if backend == "auto":
        broken = lab.run(2, name="broken", code=1, fault="forward raise 4 0", **tables)
        assert broken.json["steps"] == 2
        lab.command("resume", "broken").assert_same_bits(run)


def test_class_weights_follow_the_classes_and_outlive_the_training_file(lab):
    labels = ["cat"] * 6 + ["dog"] * 2 + ["eel"]
    rows = "".join(f"{row},{label}\n" for row, label in enumerate(labels))
    (lab.folder / "train.csv").write_text(f"x,y\n{rows}")
    (lab.folder / "test.csv").write_text("x,y\n0,cat\n5,dog\n7,eel\n8,eel\n")
    losses = {"cross_entropy": {"weight": "balanced"}}
    losses["named"] = {"type": "cross_entropy", "weight": {"eel": 3, "cat": 0.5}}
    data = {"target": "y", "train": {"path": "train.csv"}, "test": {"path": "test.csv"}}
    run = lab.run(2, name="run", model={"type": "mlp", "hidden": []}, data=data, losses=losses)

    logits = torch.nn.functional.linear(
        torch.tensor([[0.0], [5], [7], [8]]),
        *(run.weights()[f"layers.0.{it}"] for it in ["weight", "bias"]),
    )
    balanced = [9 / (3 * count) for count in [6, 2, 1]]
    last = run.last / "model.safetensors"
    from_file = lab.command("evaluate", "experiment.toml", "--checkpoint", last)
    wrong = "--set=losses.named.weight.eal=1"
    assert_says(lab.command("check", "experiment.toml", wrong, code=2).stderr, "did you mean `eel`")
    (lab.folder / "train.csv").unlink()
    for scored in [from_file, lab.command("evaluate", "run", "--checkpoint", "last")]:
        for name, weights in [("cross_entropy", balanced), ("named", [0.5, 1, 3])]:
            weights = torch.tensor(weights, dtype=torch.float32)
            expected = torch.nn.functional.cross_entropy(
                logits, torch.tensor([0, 1, 2, 2]), weights
            )
            assert scored.metrics["test"][name] == pytest.approx(expected.item(), 1e-5)


def test_probabilities_under_a_loss_in_python_are_predicted_from_a_half_up(lab):
    (lab.folder / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def forward(self, x): return x + 0 * super().forward(x)\n"
    )
    (lab.folder / "train.csv").write_text("x,y\n0.25,0\n0.75,1\n")
    lab.run(
        name="run",
        model={"python": "net.py:Net", "args": {"in_features": 1, "out_features": 1}},
        data={"target": "y", "task": "multilabel", "train": {"path": "train.csv"}},
        losses={"own": {"python": "torch.nn:BCELoss"}},
    )
    lab.command("predict", "run", "--split=train", "--output=rows.jsonl")
    rows = map(json.loads, (lab.folder / "rows.jsonl").read_text().splitlines())
    assert [row["prediction"] for row in rows] == [0, 1]


def test_a_dataset_is_cut_into_folds_and_balanced(lab):
    held_out = []
    for fold in range(2):
        data = {"train": part("Points", count=7), "valid": {"folds": 2, "fold": fold}}
        lab.run(name=f"fold-{fold}", data=data, losses={"cross_entropy": {"weight": "balanced"}})
        held_out += json.loads((lab.folder / f"fold-{fold}/splits.json").read_text())["valid"]
    assert sorted(held_out) == list(range(7))


def test_a_profile_marks_the_loops_parts_and_changes_no_bit(lab):
    lab.write(training={"batch_size": 2})
    plain = lab.command("run", "experiment.toml", "--processes=2")
    run = lab.command("run", "experiment.toml", "--processes=2", "--profile", "--run-dir=run")
    run.assert_same_bits(plain)
    assert_says(run.stderr, "profile of steps 4 to 8", "aten::addmm", "backward")
    for rank in range(2):
        events = json.loads((lab.folder / f"run/profile/rank-{rank}.json").read_text())[
            "traceEvents"
        ]
        marks = [it["name"] for it in events if it.get("cat") == "user_annotation"]
        for name in ["step", "data", "forward", "loss", "backward", "sync"]:
            assert marks.count(name) == 5, name
    timing = run.json["timing"]
    assert all(0 < timing[wait] < timing["total_s"] for wait in ["data_s", "sync_s", "save_s"])
