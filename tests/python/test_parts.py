"""Handlers, losses and optimizers in Python, also beside native parts."""

import parts
import pytest
import torch
from harness import (
    REPOSITORY,
    assert_close,
    assert_says,
    cross_entropy,
    in_batches,
    part,
    plain_loop,
)
from torch.nn import functional

TRAIN = in_batches(parts.Points(19), 8)


def test_a_handler_reads_records_and_steers(lab):
    tables = {"metrics": {"accuracy": {}}, "objective": {"metric": "valid.size"}}
    optimizers = {"sgd": {"lr": 0.1}}
    run = lab.run(2, name="run", handlers={"it": part("Steering")}, optimizers=optimizers, **tables)
    assert (run.json["steps"], run.json["stop_reason"]) == (4, "handler")

    module = parts.Net()
    for batch, rate in zip([*TRAIN, TRAIN[0]], [0.05, 0.05, 0.005, 0.005], strict=True):
        plain_loop(module, [batch], optimizer=lambda it, lr=rate: torch.optim.SGD(it, lr), epochs=1)
    assert_close(run.weights(), module.state_dict())
    assert run.series("valid", "epoch", "size")[-1] == pytest.approx(
        module.last.weight.norm().item()
    )
    assert run.metrics["valid"]["right"] == pytest.approx(run.metrics["valid"]["accuracy"])
    log = (lab.folder / "run/logs/rank-0.log").read_text()
    assert_says(log, "refused: an event can be used only in the method that got it")


def test_losses_and_an_optimizer_are_exact_on_uneven_shares(lab):
    weights = {"weight": [1, 2, 5], "ignore_index": 1}
    losses = {
        "weighted": {"python": "torch.nn:CrossEntropyLoss", "args": weights},
        "cubed": {**part("squared", power=3), "scale": 0.5},
    }
    optimizers = {"own": {"python": "torch.optim:Adafactor", "lr": 0.05, "args": {"d": 2.0}}}
    run, module = lab.run(2, losses=losses, optimizers=optimizers), parts.Net()

    def loss_of(module, batch):
        logits, weight = module(batch[0]), torch.tensor([1.0, 2, 5])
        weighted = functional.cross_entropy(logits, batch[1], weight, ignore_index=1)
        return weighted + 0.5 * parts.squared(logits, batch[1], 3).mean()

    expected = plain_loop(module, TRAIN, loss_of, lambda it: torch.optim.Adafactor(it, 0.05, d=2.0))
    assert run.series("train", "step", "loss") == pytest.approx(expected, 1e-5)
    assert_close(run.weights(), module.state_dict())


def test_groups_keep_their_own_rates_and_a_loss_is_computed_in_full_precision(lab):
    losses = {"own": {"python": "torch.nn:CrossEntropyLoss", "args": {"weight": [1, 1, 1]}}}
    optimizers = {"own": {**part("in_groups"), "lr": 0.2}}
    run = lab.run(losses=losses, optimizers=optimizers, training={"precision": "bf16"})
    module = parts.Net()
    plain_loop(
        module, TRAIN, torch.autocast("cpu")(cross_entropy), lambda it: parts.in_groups(it, 0.2)
    )
    assert_close(run.weights(), module.state_dict(), 1e-3)


def test_a_native_model_takes_parts_in_python_and_resumes_with_their_state(lab):
    digits = {"path": str(REPOSITORY / "examples/digits/test.csv"), "limit": 24}
    tables = {
        "model": {"type": "mlp", "hidden": [4]},
        "data": {"target": "label", "id": "name", "train": digits},
        "losses": {"rescaled": part("Rescaled")},
        "optimizers": {"own": {**part("Replacing"), "lr": 0.001}},
        "handlers": {"witness": part("Witness"), "tensorboard": {}},
    }
    whole = lab.run(**tables)
    assert lab.run(name="broken", code=1, fault="update raise 5 0", **tables).json["steps"] == 4
    lab.command("resume", "broken").assert_same_bits(whole)
    assert whole.series("train", "step", "heard") == [1, 2, 3, 4, 5, 6]
