"""A LightningModule, beside Lightning's own Trainer."""

import parts
import pytest
import torch
from harness import assert_close, in_batches, part

import orchestrator

TABLES = {
    "model": part("Busy", "modules.py"),
    "training": {"epochs": 4, "test_with": "last"},
    "losses": None,
    "optimizers": None,
    "objective": {"metric": "valid.auroc", "goal": "max"},
}


def fit(module, train, valid, **options):
    import lightning

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cpu", num_sanity_val_steps=0, **quiet, **options)
    trainer.fit(module, iter_again(train), iter_again(valid))
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


def iter_again(batches):
    """Lightning would take a list for several loaders."""
    return torch.utils.data.DataLoader(batches, batch_size=None)


def assert_like_the_trainers(run):
    import modules

    batches = [in_batches(parts.Points(19), 8), in_batches(parts.Points(7, first=100), 8)]
    logged = fit(module := modules.Busy(), *batches, max_epochs=4)
    assert_close(run.weights(), module.state_dict())
    ours = {**run.metrics["train"], **run.metrics["valid"]}
    assert set(logged) == {"f1", "median", "val_loss", "auroc", "recall", "first_to_last"}
    assert {name: ours[name] for name in logged} == pytest.approx(logged, 1e-4)
    assert run.metrics["valid"]["loss"] == pytest.approx(logged["val_loss"], 1e-4)


def test_it_trains_and_logs_as_under_the_trainer_and_resumes_within_an_epoch(lab):
    whole = lab.run(2, **TABLES)
    assert_like_the_trainers(whole)
    broken = lab.run(2, name="broken", code=1, fault="step raise 11 1", **TABLES)
    assert broken.failure["saved_step"] == 10
    lab.command("resume", "broken").assert_same_bits(whole)


def test_it_resumes_on_another_number_of_processes_with_all_that_each_had_seen(lab):
    lab.run(name="run", code=1, fault="step raise 5 0", **TABLES)
    lab.command("resume", "run", "--processes=2", code=1, fault="step raise 11 0")
    assert_like_the_trainers(lab.command("resume", "run", "--processes=1"))


def test_hooks_that_run_again_for_the_dry_run_and_a_resume_change_nothing(lab):
    import modules

    tables = {**TABLES, "model": part("Meddling", "modules.py"), "objective": None}
    lab.run(2, name="run", code=1, fault="step raise 8 0", **tables)
    run, batches = lab.command("resume", "run"), in_batches(parts.Points(19), 8)
    fit(module := modules.Meddling(), batches, batches[:1], max_epochs=4)
    loaded = orchestrator.load(lab.folder / "run", checkpoint="last")
    assert_close(loaded.state_dict(), module.state_dict())
    assert run.series("valid", "epoch", "best") == [10] * 4
    assert run.series("valid", "epoch", "sum") == [4, 8, 12, 16]


@pytest.mark.parametrize(
    "name, words",
    [
        ("Manual", ["manual optimization"]),
        ("Hooked", ["`on_after_backward`", "`optimizer_step`"]),
        ("Tallying", ["`validation_step` changes `seen`", "torchmetrics"]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(lab, name, words):
    lab.refused(*words, **{**TABLES, "model": part(name, "modules.py")})
