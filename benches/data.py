"""How time and private memory grow with the data, and how fast a CSV file loads beside pandas.

Needs NumPy and pandas, and 400 MB in the temporary folder.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

FEATURES = 32
CSV_COLUMNS = 10
REPEATS = 3
EXPERIMENT = """
model = { type = "mlp", hidden = [16] }
training.batch_size = 256
launch.threads = 1
losses.cross_entropy = {}
"""


def family(pid: int) -> list[int]:
    found = [pid]
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                found += family(int(child))
    return found


def private_megabytes(pid: int) -> float:
    """Mapped files don't count: processes share their pages, and the kernel can drop them."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("RssAnon:"):
                return int(line.split()[1]) / 1024
    return 0.0


def measure(command: list[str | Path]) -> tuple[float, float]:
    """The seconds that it takes, and the peak private memory of all its processes together."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([*command, "--quiet"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(private_megabytes, family(process.pid))))
            time.sleep(0.01)
    if process.returncode != 0:
        raise SystemExit(f"{command} ended with {process.returncode}")
    return time.perf_counter() - start, peak


def quickest(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(REPEATS))


def experiment(folder: Path, split: str) -> Path:
    path = folder / "experiment.toml"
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
        "one epoch": min(measure([binary, "run", file, "--run-dir", run]) for run in runs),
        "predict": min(measure(predict) for _ in runs),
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


def csv_loading(binary: Path, folder: Path, rows: int) -> None:
    def check(size: int) -> float:
        values = np.random.default_rng(0).standard_normal((size, CSV_COLUMNS)).round(5)
        table = pd.DataFrame(values).add_prefix("x").assign(label=np.arange(size) % 10)
        table.to_csv(folder / "table.csv", index=False)
        file = experiment(folder, 'path = "table.csv", target = "label"')
        command: list[str | Path] = [binary, "check", file]
        return quickest(partial(subprocess.run, command, check=True, capture_output=True))

    fixed = check(10)
    own = check(rows) - fixed
    pandas = quickest(partial(pd.read_csv, folder / "table.csv"))
    print(f"CSV, {rows:,} rows: {own:.2f} s, pandas {pandas:.2f} s, ratio {own / pandas:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="?", type=Path, default=Path("target/release"))
    parser.add_argument("--samples", type=int, default=1_000_000)
    arguments = parser.parse_args()
    binary = arguments.binaries / "orchestrator"
    with tempfile.TemporaryDirectory() as folder:
        growth(binary, Path(folder), arguments.samples)
        csv_loading(binary, Path(folder), arguments.samples)


if __name__ == "__main__":
    main()
