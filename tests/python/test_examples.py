"""Each example, briefly, beside a plain PyTorch loop on 1 and 2 processes.

Everyday runs take tiny random copies of the transformers. Dropout and augmentation are off, since
the plain loop would draw other numbers.
"""

import contextlib
import csv
import shutil
import subprocess
import sys
import tomllib

import pytest
import torch
from harness import REPOSITORY, assert_close, in_batches, plain_loop
from orchestrator._commands import entries
from orchestrator._worker import naming
from safetensors.torch import save_model
from test_lightning import fit

SIZES = [pytest.param(False, id="tiny"), pytest.param(True, id="real", marks=pytest.mark.release)]
# With a smaller one, Adam would make whole steps of rounding errors.
EPS = 1e-3


def example(lab, name):
    """Leaves the lab in a copy of that folder, and gives its experiment."""
    for each in [name, "digits", "fine-tuning", "text"]:
        ignored = shutil.ignore_patterns("runs", "images")
        shutil.copytree(REPOSITORY / "examples" / each, lab.folder / each, ignore=ignored)
    lab.folder /= name
    return tomllib.loads((lab.folder / "experiment.toml").read_text())


def construct(lab, table, key="python"):
    place = table[key] if ".py:" not in table[key] else f"{lab.folder}/{table[key]}"
    with contextlib.chdir(lab.folder):
        found = naming.find({key: place}, key)
        return found(**table.get("args", {})) if key == "python" else found


def runs(lab, experiment, module, steps):
    """From the module's present weights."""
    save_model(module, lab.folder / "start.safetensors")
    experiment["model"]["weights"] = "start.safetensors"
    experiment["data"] = {
        key: it for key, it in experiment["data"].items() if key not in ("valid", "test")
    }
    experiment["training"] |= {"epochs": 1, "max_batches": steps, "shuffle": False, "log_every": 1}
    experiment.pop("objective", None)
    (lab.folder / "brief.toml").write_text("\n".join(entries(experiment)))
    return [lab.command("run", "brief.toml", "--processes", count) for count in [1, 2]]


def compare(lab, experiment, loss_of, prepare=lambda module: None, steps=3):
    module, split = construct(lab, experiment["model"]).train(), experiment["data"]["train"]
    prepare(module)
    experiment["optimizers"]["adamw"]["eps"] = EPS
    finished = runs(lab, experiment, module, steps)

    collate = [construct(lab, split, "collate")] if "collate" in split else []
    training, rate = experiment["training"], experiment["optimizers"]["adamw"]["lr"]
    with contextlib.chdir(lab.folder):
        samples = torch.utils.data.Subset(
            construct(lab, split), range(steps * training["batch_size"])
        )
        batches = in_batches(samples, training["batch_size"], *collate)
    before = {name: it.clone() for name, it in module.state_dict().items()}
    clip = training.get("clip", {}).get("norm")
    losses = plain_loop(
        module, batches, loss_of, lambda it: torch.optim.AdamW(it, rate, eps=EPS), 1, clip
    )
    moved = max((it - before[name]).abs().max() for name, it in module.state_dict().items())
    for run in finished:
        assert run.series("train", "step", "loss") == pytest.approx(losses, rel=1e-3, abs=1e-5)
        torch.testing.assert_close(
            run.weights(), dict(module.state_dict()), rtol=0, atol=moved / 20
        )


@pytest.mark.parametrize("is_real", SIZES)
def test_resnet(lab, is_real):
    experiment = example(lab, "resnet")
    subprocess.run([sys.executable, "../fine-tuning/make_images.py"], cwd=lab.folder, check=True)
    experiment["model"]["args"]["pretrained"] = is_real
    experiment["data"]["train"]["args"] |= {"augment": False, "size": 224 if is_real else 32}

    def freeze_statistics(module):
        for each in module.modules():
            each.train(not isinstance(each, torch.nn.BatchNorm2d))

    def loss_of(module, batch):
        return torch.nn.functional.cross_entropy(module(batch[0]), batch[1])

    compare(lab, experiment, loss_of, freeze_statistics)


@pytest.mark.parametrize("is_real", SIZES)
def test_distilbert(lab, is_real):
    import transformers

    experiment = example(lab, "distilbert")
    args = experiment["model"]["args"]
    args |= dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], 0.0)
    if not is_real:
        config = transformers.DistilBertConfig(dim=16, n_layers=1, n_heads=2, hidden_dim=16)
        transformers.DistilBertModel(config).save_pretrained(lab.folder / "tiny")
        args["pretrained_model_name_or_path"] = "tiny"

    def loss_of(module, batch):
        return module(batch["input_ids"], batch["attention_mask"], labels=batch["target"]).loss

    compare(lab, experiment, loss_of)


@pytest.mark.parametrize("is_real", SIZES)
def test_lora(lab, is_real):
    import transformers

    experiment = example(lab, "lora")
    args = experiment["model"]["args"]
    args |= dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    if not is_real:
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, initializer_range=0.2)
        transformers.GPT2LMHeadModel(config).save_pretrained(lab.folder / "tiny")
        args["name"] = "tiny"

    def loss_of(module, batch):
        return module(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss

    compare(lab, experiment, loss_of)


def test_lightning_module(lab):
    experiment = example(lab, "lightning-module")
    module = construct(lab, experiment["model"])
    # The same bits need as many threads as this process has.
    experiment["launch"] = {"threads": 1}
    finished = runs(lab, experiment, module, steps=10)
    with open(lab.folder / "../digits/train.csv") as file:
        rows = torch.tensor([list(map(float, row[1:])) for row in list(csv.reader(file))[1:641]])
    batches = in_batches(torch.utils.data.TensorDataset(rows[:, :-1], rows[:, -1].long()), 64)
    fit(module, batches, batches[:1], max_epochs=1)
    assert_close(finished[0].weights(), module.state_dict(), 0)
    assert_close(finished[1].weights(), module.state_dict(), 1e-4)


@pytest.mark.release
@pytest.mark.parametrize(
    "name, phase, metric, least",
    [("resnet", "test", "accuracy", 0.9), ("distilbert", "valid", "accuracy", 0.8)],
)
def test_a_pretrained_classifier_learns_as_its_page_says_to_run_it(lab, name, phase, metric, least):
    example(lab, name)
    subprocess.run([sys.executable, "../fine-tuning/make_images.py"], cwd=lab.folder, check=True)
    assert lab.command("run", "experiment.toml").metrics[phase][metric] >= least


@pytest.mark.release
def test_lora_learns_and_its_checkpoints_are_small(lab):
    example(lab, "lora")
    run = lab.command("run", "experiment.toml")
    losses = run.series("valid", "epoch", "loss")
    assert min(losses) < 0.9 * losses[0]
    own = [file for file in run.last.iterdir() if file.stat().st_nlink == 1]
    assert sum(file.stat().st_size for file in own) < 2.5e6
