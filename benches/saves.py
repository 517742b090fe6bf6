"""How long a save holds the loop up, beside `torch.save` and `async_save`.

Each side trains an MLP of 100 M parameters with Adam on one thread, and saves every few steps. A
save's pause is how much longer the step with it takes than the median of the others.

Usage: python benches/saves.py [FOLDER OF THE BINARIES]
"""

import itertools
import json
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint
from common import measure, new_parser, print_header, print_row, spread, write_table

FEATURES, CLASSES, HIDDEN, BATCH = 64, 10, 9963, 8
# Enough steps for a write to end before the next begins.
EVERY, SAVES = 16, 3
STEPS = EVERY * SAVES + 2


def pauses(ends: list[float]) -> list[float]:
    """`ends` has the time at the end of each step, before its save."""
    gaps = [after - before for before, after in itertools.pairwise(ends)]
    usual = statistics.median(gaps)
    return [gap - usual for gap in gaps[EVERY - 1 :: EVERY]]


def ours(binaries: Path, folder: Path, snapshots: bool) -> list[float]:
    write_table(folder / "train.csv", STEPS * BATCH, FEATURES, CLASSES)
    (folder / "experiment.toml").write_text(f"""
        model = {{ type = "mlp", hidden = [{HIDDEN}, {HIDDEN}] }}
        data = {{ target = "label", train = {{ path = "train.csv" }} }}
        training = {{ batch_size = {BATCH}, log_every = 1 }}
        checkpoint = {{ every = "{EVERY} steps", keep = 1, snapshots = {json.dumps(snapshots)} }}
        launch = {{ threads = 1, device = "cpu" }}
        optimizers.adam = {{}}
    """)
    run = folder / "run"
    measure([binaries / "orchestrator", "run", folder / "experiment.toml", "--run-dir", run])
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return pauses([record["time"] for record in records if record["scope"] == "step"])


def theirs(save: Callable[[dict[str, Any]], None]) -> list[float]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    sizes = itertools.pairwise([FEATURES, HIDDEN, HIDDEN, CLASSES])
    layers = [it for pair in sizes for it in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model, ends = torch.nn.Sequential(*layers[:-1]), []
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        logits, labels = model(torch.rand(BATCH, FEATURES)), torch.arange(BATCH)
        torch.autograd.backward(torch.nn.functional.cross_entropy(logits, labels))
        optimizer.step()
        ends.append(time.perf_counter())
        if step % EVERY == 0:
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    return pauses(ends)


def with_torch_save(folder: Path) -> list[float]:
    def save(state: dict[str, Any]) -> None:
        with (folder / "state.pt").open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    return theirs(save)


def with_async_save(folder: Path) -> list[float]:
    writes: list[Any] = []

    def save(state: dict[str, Any]) -> None:
        for write in writes:
            write.result()
        writes.append(torch.distributed.checkpoint.async_save(state, checkpoint_id=folder))

    found = theirs(save)
    writes[-1].result()
    return found


def main() -> None:
    binaries = new_parser(__doc__).parse_args().binaries
    # They say that there is one process, and that the last checkpoint is overwritten.
    warnings.simplefilter("ignore", UserWarning)
    sides: dict[str, Callable[[Path], list[float]]] = {
        "orchestrator": lambda folder: ours(binaries, folder, snapshots=True),
        "with `snapshots = false`": lambda folder: ours(binaries, folder, snapshots=False),
        "`torch.save` and a sync": with_torch_save,
        "`async_save`": with_async_save,
    }
    print_header("save", "pause", "times ours")
    medians = []
    for name, side in sides.items():
        # Not in /tmp, which may be memory.
        with tempfile.TemporaryDirectory(dir=binaries) as folder:
            found = side(Path(folder))
        medians.append(statistics.median(found))
        print_row([name, spread(found, "s"), f"{medians[-1] / medians[0]:.1f}"])


if __name__ == "__main__":
    main()
