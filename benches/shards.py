"""What `training.shards` does to a step's time, in runs that take turns.

Usage: python3 benches/shards.py [FOLDER OF THE BINARIES]
"""

import functools
import statistics
import tempfile
from pathlib import Path

from common import (
    Command,
    interleaved,
    measure,
    new_parser,
    print_header,
    print_row,
    spread,
    write_table,
)

# Each with its hidden layers and its steps.
MODELS = {"100 k": ([280, 280], 1000), "4 M": ([2000, 2000], 40)}
# Processes, backend and shards.
LAYOUTS = [(2, "auto", 2), (2, "gloo", 2), (1, "auto", 4)]


def step_ms(binaries: Path, folder: Path, settings: list[str], _round: int) -> float:
    command: Command = [binaries / "orchestrator", "run", folder / "experiment.toml", "--run-dir"]
    with tempfile.TemporaryDirectory(dir=folder) as run:
        result = measure([*command, run, *(f"--set={each}" for each in settings)]).result
    return float(1e3 * result["timing"]["train_s"] / result["steps"])


def compare(binaries: Path, folder: Path, repeats: int) -> None:
    print_header("parameters", "processes", "shards", "without", "with", "median ratio")
    for name, (hidden, steps) in MODELS.items():
        for processes, backend, shards in LAYOUTS:
            plain = [f"model.hidden={hidden}", f"training.max_steps={steps}"]
            plain += [f"launch.processes={processes}", f"launch.backend={backend}"]
            sides = {"without": plain, "with": [*plain, f"training.shards={shards}"]}
            run = functools.partial(step_ms, binaries, folder)
            times = interleaved(
                {at: functools.partial(run, it) for at, it in sides.items()}, repeats
            )
            ratio = statistics.median(b / a for a, b in zip(*times.values(), strict=True))
            layout = f"{processes}, over Gloo" if backend == "gloo" else str(processes)
            spreads = [spread(each, "ms") for each in times.values()]
            print_row([name, layout, str(shards), *spreads, f"{ratio:.2f}"])


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "train.csv", 20_000, 64, 10)
        (folder / "experiment.toml").write_text("""
            model.type = "mlp"
            data = { target = "label", train.path = "train.csv" }
            training.batch_size = 128
            checkpoint = { every = "never", snapshots = false }
            launch = { threads = 1, device = "cpu" }
            optimizers.adam = {}
        """)
        compare(arguments.binaries, folder, arguments.repeats)


if __name__ == "__main__":
    main()
