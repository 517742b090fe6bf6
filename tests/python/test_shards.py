"""Shards and `replay`, with models in Python."""

import parts
import pytest
import torch
from harness import assert_close, assert_says, in_batches, part, plain_loop, sgd
from test_lightning import TABLES, assert_like_the_trainers
from torch.nn import functional


def test_every_kind_of_state_ends_with_the_same_bits_however_the_processes_change(lab):
    data = {"train": part("Points", count=19, noise=0.1), "valid": part("Points", count=7)}
    training = {"shards": 4, "shuffle": True, "clip": {"norm": 0.1}, "precision": "bf16"}
    tables = {"model": part("Noisy"), "data": data, "training": training}
    whole = lab.run(**tables)
    lab.run(3, name="broken", code=1, fault="forward raise 4 1", **tables)
    lab.command("resume", "broken", "--processes=2").assert_same_bits(whole)
    lab.run(3, **tables).assert_same_bits(whole)


def test_a_lightning_module_keeps_its_metrics_and_outputs_by_shard(lab):
    tables = {**TABLES, "training": {**TABLES["training"], "shards": 3}}
    whole = lab.run(**tables)
    assert_like_the_trainers(whole)
    lab.run(2, name="broken", code=1, fault="step raise 5 1", **tables)
    lab.command("resume", "broken", "--processes=3").assert_same_bits(whole)


def test_hooks_in_mid_epoch_leave_each_shard_what_it_has_collected(lab):
    training = {"epochs": 1, "batch_size": 4, "validate_every": "2 steps", "shards": 2}
    tables = {**TABLES, "model": part("Collecting", "modules.py"), "objective": None}
    tables["training"] = training
    whole = lab.run(**tables)
    # Batches of 4 among 19 samples: each shard's first sample is an even one.
    firsts = [parts.Points(19)[at][0][0].item() for at in range(0, 19, 2)]
    in_order = sum(place * value for place, value in enumerate(firsts))
    assert whole.metrics["train"]["order"] == pytest.approx(in_order, 1e-6)
    lab.run(2, name="broken", code=1, fault="step raise 4 1", **tables)
    lab.command("resume", "broken").assert_same_bits(whole)


def test_batch_norm_sees_one_shard_and_keeps_the_statistics_of_the_first(lab):
    def by_halves(module, batch):
        first, second = batch[0].chunk(2)
        logits = module(first)
        buffers = {name: it.clone() for name, it in module.named_buffers()}
        logits = torch.cat([logits, torch.func.functional_call(module, buffers, second)])
        return functional.cross_entropy(logits, batch[1])

    data = {"train": part("Points", count=24)}
    run = lab.run(model=part("Net", norm=True), data=data, training={"shards": 2})
    losses = plain_loop(module := parts.Net(norm=True), in_batches(parts.Points(24), 8), by_halves)
    assert_close(run.weights(), module.state_dict())
    assert run.series("train", "step", "loss") == pytest.approx(losses, 1e-5)


def test_ranks_that_drift_apart_are_noticed(lab):
    run = lab.run(2, model=part("Drifting"), training={"shards": 2})
    assert_says(run.stderr, "ranks 0 and 1 have drifted apart in `last.bias`")


def test_replay_gives_pytorchs_losses_and_norms_and_refuses_other_code(lab):
    file = lab.folder / "own.py"
    file.write_text(
        f"import sys\nsys.path.append({str(parts.__file__[:-8])!r})\nfrom parts import Net"
    )
    lab.run(2, name="run", model={"python": f"{file}:Net"}, optimizers={"sgd": {"lr": 0.1}})
    replayed = lab.command("replay", "run", "--step=2").json

    first, second, _ = in_batches(parts.Points(19), 8)
    plain_loop(module := parts.Net(), [first], optimizer=sgd, epochs=1)
    module.zero_grad()
    losses = functional.cross_entropy(module(second[0]), second[1], reduction="none")
    losses.mean().backward()
    worst_first = losses.argsort(descending=True).tolist()
    assert [it["id"] for it in replayed["samples"]] == [8 + at for at in worst_first]
    assert [it["loss"] for it in replayed["samples"]] == pytest.approx(losses[worst_first].tolist())
    norms = {name: it.grad.norm().item() for name, it in module.named_parameters()}
    assert replayed["grad_norms"] == pytest.approx(norms, 1e-5)
    assert replayed["matches_log"] is True

    file.write_text(file.read_text() + "\n")
    assert_says(lab.command("replay", "run", "--step=2", code=2).stderr, "its code isn't")
