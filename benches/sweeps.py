"""Sweeps against Optuna: how good 50 trials get, and how many trials a minute run on the digits.

    cargo build --release --workspace --bins --lib --examples
    python3 benches/sweeps.py [FOLDER] [--only quality|speed] [--seeds N] [--trials N]

FOLDER holds the binaries, and `examples/sampler`. Needs optuna, lightning and torch.
"""

import csv
import json
import logging
import math
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import lightning
import optuna
import torch
from common import REPOSITORY, new_parser
from torch.utils.data import DataLoader, TensorDataset

DIGITS = REPOSITORY / "examples/digits"
BUDGET, EPOCHS, BATCH = 50, 20, 64
EXPERIMENT = f"""
base_dir = {json.dumps(str(DIGITS))}
model = {{ type = "mlp", hidden = [128] }}
training = {{ epochs = {EPOCHS}, batch_size = {BATCH} }}
launch.threads = 1
losses.cross_entropy = {{}}
metrics.accuracy = {{}}
[data]
target = "label"
id = "name"
train.path = "train.csv"
valid.fraction = 0.1
test.path = "test.csv"
[sweep.space]
"optimizers.adam.lr" = {{ min = 1e-4, max = 0.1, log = true }}
"model.dropout" = {{ min = 0, max = 0.5 }}
"""

# Hartmann's four wells: their depths, steepness along each axis, and places (in ten-thousandths).
WELLS = [
    (1.0, [10, 3, 17, 3.5, 1.7, 8], [1312, 1696, 5569, 124, 8283, 5886]),
    (1.2, [0.05, 10, 17, 0.1, 8, 14], [2329, 4135, 8307, 3736, 1004, 9991]),
    (3.0, [3, 3.5, 1.7, 10, 17, 8], [2348, 1451, 3522, 2883, 3047, 6650]),
    (3.2, [17, 8, 0.05, 10, 0.1, 14], [4047, 8828, 8732, 5743, 1091, 381]),
]


def branin(point: list[float]) -> float:
    x, y = point
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def hartmann(point: list[float]) -> float:
    total = 0.0
    for depth, steepness, place in WELLS:
        axes = zip(steepness, point, place, strict=True)
        total -= depth * math.exp(-sum(a * (x - p / 1e4) ** 2 for a, x, p in axes))
    return total


class Landscape(NamedTuple):
    function: Callable[[list[float]], float]
    bounds: list[tuple[float, float]]
    lowest_point: list[float]


LANDSCAPES = {
    "Branin": Landscape(branin, [(-5, 10), (0, 15)], [math.pi, 2.275]),
    "Hartmann-6": Landscape(
        hartmann, [(0, 1)] * 6, [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573]
    ),
}


def our_best(folder: Path, landscape: Landscape, seed: int) -> float:
    bounds = enumerate(landscape.bounds)
    space = [f"space.x{i} = {{ min = {low}, max = {high} }}" for i, (low, high) in bounds]
    table = "\n".join([f"trials = {BUDGET}", f"seed = {seed}", *space])
    command, pipe, values = [str(folder / "examples/sampler"), table], subprocess.PIPE, []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as sampler:
        assert sampler.stdout
        for line in sampler.stdout:
            values.append(landscape.function(list(json.loads(line).values())))
            print(values[-1], file=sampler.stdin, flush=True)
    assert len(values) == BUDGET
    return min(values)


def optunas_best(landscape: Landscape, sampler: optuna.samplers.BaseSampler) -> float:
    def objective(trial: optuna.Trial) -> float:
        bounds = enumerate(landscape.bounds)
        return landscape.function([trial.suggest_float(f"x{i}", *ends) for i, ends in bounds])

    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=BUDGET)
    return float(study.best_value)


def quality(folder: Path, seeds: range) -> None:
    tpe, random = optuna.samplers.TPESampler, optuna.samplers.RandomSampler
    for name, landscape in LANDSCAPES.items():
        lowest = landscape.function(landscape.lowest_point)
        print(f"{name} (lowest {lowest:.4f}): best of {BUDGET} trials over {len(seeds)} seeds")
        bests = {
            "orchestrator, tpe": [our_best(folder, landscape, seed) for seed in seeds],
            "Optuna, TPE": [optunas_best(landscape, tpe(seed=s, multivariate=True)) for s in seeds],
            "Optuna, univariate TPE": [
                optunas_best(landscape, tpe(seed=seed, multivariate=False)) for seed in seeds
            ],
            "Optuna, random": [optunas_best(landscape, random(seed=seed)) for seed in seeds],
        }
        for who, values in bests.items():
            low, median, high = statistics.quantiles(values, n=4)
            print(f"  {who:24} median {median:7.4f}  quartiles {low:7.4f} to {high:7.4f}")


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float, dropout: float) -> None:
        super().__init__()
        nn, self.lr = torch.nn, lr
        self.net = nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10)
        )

    def step(self, phase: str, batch: list[torch.Tensor]) -> torch.Tensor:
        output = self.net(batch[0])
        loss = torch.nn.functional.cross_entropy(output, batch[1])
        accuracy = (output.argmax(1) == batch[1]).float().mean()
        scores = {f"{phase}_loss": loss, f"{phase}_accuracy": accuracy}
        self.log_dict(scores, on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.step("train", batch)

    def validation_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.step("valid", batch)

    def test_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.step("test", batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr)


def digits(name: str) -> TensorDataset:
    rows = list(csv.DictReader((DIGITS / name).read_text().splitlines()))
    pixels = [[float(row[key]) for key in row if key not in ("name", "label")] for row in rows]
    return TensorDataset(torch.tensor(pixels), torch.tensor([int(row["label"]) for row in rows]))


def lightning_sweep(trials: int, scratch: str) -> tuple[float, float]:
    """Trials a minute, and the best loss. Imports, data and a first trial are outside the clock."""
    torch.set_num_threads(1)
    train, valid = torch.utils.data.random_split(digits("train.csv"), [0.9, 0.1])
    test = digits("test.csv")

    def objective(trial: optuna.Trial) -> float:
        lr = trial.suggest_float("lr", 1e-4, 0.1, log=True)
        model = Classifier(lr, trial.suggest_float("dropout", 0, 0.5))
        best = lightning.pytorch.callbacks.ModelCheckpoint(
            tempfile.mkdtemp(dir=scratch), monitor="valid_loss"
        )
        quiet: dict[str, Any] = dict(
            logger=False, enable_progress_bar=False, enable_model_summary=False
        )
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=EPOCHS, callbacks=[best], num_sanity_val_steps=0, **quiet
        )
        trainer.fit(model, DataLoader(train, BATCH, shuffle=True), DataLoader(valid, BATCH))
        trainer.test(model, DataLoader(test, BATCH), ckpt_path="best", verbose=False)
        assert best.best_model_score is not None
        return float(best.best_model_score)

    optuna.create_study().optimize(objective, n_trials=1)
    study, start = optuna.create_study(), time.monotonic()
    study.optimize(objective, n_trials=trials)
    return 60 * trials / (time.monotonic() - start), study.best_value


def our_sweep(folder: Path, trials: int, parallel: int, scratch: str) -> tuple[float, float]:
    """Trials a minute over the whole command, and the best loss."""
    Path(scratch, "bench.toml").write_text(EXPERIMENT)
    sets = [f"--set=sweep.trials={trials}", f"--set=sweep.parallel={parallel}"]
    command, start = [str(folder / "orchestrator"), "sweep", "bench.toml", "-q"], time.monotonic()
    result = json.loads(subprocess.check_output(command + sets, cwd=scratch))
    seconds = time.monotonic() - start
    assert [trial["status"] for trial in result["trials"]] == ["completed"] * trials
    return 60 * trials / seconds, result["best"]["objective"]


def speed(folder: Path, trials: int) -> None:
    print(f"digits: {trials} trials of {EPOCHS} epochs, on one thread each, with no pruning")
    with tempfile.TemporaryDirectory() as scratch:
        peer = lightning_sweep(trials, scratch)
        rows = {"Optuna with Lightning": peer}
        for parallel in sorted({1, len(os.sched_getaffinity(0))}):
            rows[f"orchestrator, {parallel} at once"] = our_sweep(folder, trials, parallel, scratch)
    for who, (rate, loss) in rows.items():
        print(f"  {who:24} {rate:6.1f} a minute  {rate / peer[0]:5.2f} times  best loss {loss:.4f}")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=20, help="on the digits")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(logging.ERROR)
    logging.disable(logging.WARNING)
    if arguments.only != "speed":
        quality(arguments.binaries, range(arguments.seeds))
    if arguments.only != "quality":
        speed(arguments.binaries, arguments.trials)


if __name__ == "__main__":
    main()
