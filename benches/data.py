"""How time and private memory grow with the data, and how fast a CSV file loads beside pandas.

Needs NumPy and pandas, and 400 MB in the temporary folder.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Command, interleaved, measure, new_parser, private_memory

FEATURES = 32
CSV_COLUMNS = 10
REPEATS, CSV_REPEATS = 3, 5
EXPERIMENT = """
model = { type = "mlp", hidden = [16] }
training.batch_size = 256
launch.threads = 1
losses.cross_entropy = {}
"""


def cost(command: Command) -> tuple[float, float]:
    """The seconds that it takes, and the peak private memory of all its processes together."""
    outcome = measure([*command, "--quiet"], private_memory)
    return outcome.seconds, max(outcome.memory)


def seconds(work: Callable[[], object], _round: int) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def experiment(folder: Path, split: str, name: str = "experiment") -> Path:
    path = folder / f"{name}.toml"
    path.write_text(f"{EXPERIMENT}data.train = {{ {split} }}\n")
    return path


def costs(binary: Path, folder: Path, samples: int) -> dict[str, tuple[float, float]]:
    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.standard_normal((samples, FEATURES), dtype=np.float32))
    np.save(folder / "y.npy", np.arange(samples) % 10)
    file = experiment(folder, 'path = "x.npy", labels = "y.npy"')
    runs = [folder / f"run-{samples}-{number}" for number in range(REPEATS)]
    predict: list[str | Path] = [binary, "predict", runs[0], "--split", "train"]
    predict += ["--output", folder / "out.safetensors"]
    return {
        "one epoch": min(cost([binary, "run", file, "--run-dir", run]) for run in runs),
        "predict": min(cost(predict) for _ in runs),
    }


def growth(binary: Path, folder: Path, samples: int) -> None:
    start, small, large = (costs(binary, folder, size) for size in (10, samples // 10, samples))
    print(f"NPY, {samples // 10:,} and {samples:,} samples (times less the start):")
    for name, (fixed, _) in start.items():
        (short, little), (long, much) = small[name], large[name]
        short, long = short - fixed, long - fixed
        print(
            f"  {name}: {short:.2f} s and {long:.2f} s, ratio {long / short:.1f};"
            f" private memory {little:.0f} MB and {much:.0f} MB, ratio {much / little:.2f}"
        )


def check(binary: Path, file: Path, is_cached: bool) -> None:
    cache = file.with_name("cache")
    if not is_cached:
        shutil.rmtree(cache, ignore_errors=True)
    measure(["env", f"ORCHESTRATOR_DATA_CACHE={cache}", binary, "check", file])


def csv_loading(binary: Path, folder: Path, rows: int) -> None:
    numbers = np.arange(rows)
    values = pd.DataFrame(np.random.default_rng(0).standard_normal((rows, CSV_COLUMNS)))
    values = values.add_prefix("x")
    names = {"label": [f"class {n % 10}" for n in numbers], "name": [f"row-{n}" for n in numbers]}
    tables = {
        "five decimals": (values.round(5).assign(label=numbers % 10), ""),
        "full precision, text labels and ids": (values.assign(**names), ', id = "name"'),
    }
    for title, (table, keys) in tables.items():
        works: dict[str, Callable[[], object]] = {}
        for name, part in {"start": table[:10], "own": table}.items():
            part.to_csv(folder / f"{name}.csv", index=False)
            file = experiment(folder, f'path = "{name}.csv", target = "label"{keys}', name)
            works[name] = partial(check, binary, file, is_cached=False)
        works["cached"] = partial(check, binary, folder / "own.toml", is_cached=True)
        works["pandas"] = partial(pd.read_csv, folder / "own.csv")
        times = interleaved({name: partial(seconds, works[name]) for name in works}, CSV_REPEATS)
        own, cached = (min(times[name]) - min(times["start"]) for name in ["own", "cached"])
        pandas = min(times["pandas"])
        print(
            f"CSV, {rows:,} rows, {title}: {own:.2f} s, from the cache {cached:.2f} s,"
            f" pandas {pandas:.2f} s,"
            f" ratio {own / pandas:.2f}",
            flush=True,
        )


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["npy", "csv"])
    arguments = parser.parse_args()
    binary = arguments.binaries / "orchestrator"
    for name, part in {"npy": growth, "csv": csv_loading}.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                part(binary, Path(folder), arguments.samples)


if __name__ == "__main__":
    main()
