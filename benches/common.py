"""What the benchmarks share: their arguments, timing and weighing a command, and tables."""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

REPOSITORY = Path(__file__).resolve().parent.parent
Command = Sequence[str | Path]
# The megabytes that one process counts for.
Gauge = Callable[[int], float]
T = TypeVar("T")


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "binaries",
        nargs="?",
        type=lambda text: Path(text).resolve(),
        default=REPOSITORY / "target/release",
        help="the folder of the binaries (default: target/release)",
    )
    return parser


def write_table(file: Path, rows: int, features: int, classes: int) -> None:
    """Random features, and the column `label`."""
    dice = random.Random(0)
    lines = [",".join([*(f"x{n}" for n in range(features)), "label"])]
    for row in range(rows):
        values = (f"{dice.random():.3f}" for _ in range(features))
        lines.append(",".join([*values, str(row % classes)]))
    file.write_text("\n".join(lines) + "\n")


def family(pid: int) -> list[int]:
    """A process and then all that descend from it."""
    found = [pid]
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                found += family(int(child))
    return found


def megabytes(file: str, field: str) -> float:
    with contextlib.suppress(OSError):
        for line in Path(file).read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) / 1024
    return 0.0


def private_memory(pid: int) -> float:
    """Mapped files don't count: processes share their pages, and the kernel can drop them."""
    return megabytes(f"/proc/{pid}/status", "RssAnon")


def proportional_memory(pid: int) -> float:
    """All that is resident, a shared page being divided among the processes that map it."""
    return megabytes(f"/proc/{pid}/smaps_rollup", "Pss")


@dataclass
class Outcome:
    seconds: float
    output: str
    # Of all the command's processes together, from its start to its end.
    memory: list[float]

    @property
    def result(self) -> Any:
        return json.loads(self.output[self.output.index("{") :])


def measure(
    command: Command, gauge: Gauge | None = None, *, interval: float = 0.01, exit_code: int = 0
) -> Outcome:
    """Reading a `gauge` disturbs the command, so leave it out where time matters."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, memory = time.perf_counter(), []
        with subprocess.Popen(command, stdout=output, stderr=errors) as process:
            while gauge and process.poll() is None:
                memory.append(sum(map(gauge, family(process.pid))))
                time.sleep(interval)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode != exit_code:
            words = " ".join(map(str, command))
            raise SystemExit(f"{errors.read()}{output.read()}{words}: exit {process.returncode}")
        return Outcome(seconds, output.read(), memory)


def interleaved(works: Mapping[str, Callable[[int], T]], repeats: int) -> dict[str, list[T]]:
    """Does each in turn, given the round's number, so that a slow spell falls on all alike."""
    rounds = [{name: work(number) for name, work in works.items()} for number in range(repeats)]
    return {name: [each[name] for each in rounds] for name in works}


def spread(values: Sequence[float], unit: str) -> str:
    """The median, and the range."""
    median = statistics.median(values)
    places = 0 if median >= 100 else 1 if median >= 10 else 2 if median >= 1 else 3
    return f"{median:.{places}f} {unit} ({min(values):.{places}f} to {max(values):.{places}f})"


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names), flush=True)


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
