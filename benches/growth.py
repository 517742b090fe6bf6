"""How time and memory grow with the size of a run, and with the number of runs.

Prints Markdown tables, a piece at a time. docs/performance.md explains them.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import common
from common import Outcome, print_header, print_row, spread
from fashion import BATCH_SIZE, Work, add_arguments

DIGITS = common.REPOSITORY / "examples/digits/experiment.toml"
TRAIN_SAMPLES = 60_000
# Seconds between looks at memory: so seldom that they don't slow the run.
INTERVAL = 0.1


class Case(NamedTuple):
    work: Work
    settings: list[str]


def for_steps(
    steps: int, *settings: str, processes: int = 1, batch: int = BATCH_SIZE["mlp"]
) -> Case:
    work = Work(processes=processes, epochs=math.ceil(steps * batch / TRAIN_SAMPLES))
    return Case(work, [f"training.max_steps={steps}", f"training.batch_size={batch}", *settings])


def series(arguments: argparse.Namespace) -> dict[str, dict[str, Case]]:
    steps = max(1, round(500 * arguments.scale))
    samples = min(TRAIN_SAMPLES // 10, max(1, round(6000 * arguments.scale)))
    # It runs inline after every step, and sets the learning rate.
    library = json.dumps(str(arguments.binaries / "libcustom_schedule.so"))
    handler = f'{{ type = "cooldown", plugin = {library}, share = 0.1 }}'
    return {
        "samples": {f"{n:,}": Case(Work(limit=n), []) for n in (samples, 10 * samples)},
        "steps": {f"{n:,}": for_steps(n) for n in (2 * steps, 20 * steps)},
        "parameters": {
            f"{(784 + 1 + 10) * n + 10:,}": for_steps(steps, f"model.hidden=[{n}]")
            for n in (128, 1280)
        },
        "handlers": {
            str(n): for_steps(2 * steps, *(f"handlers.h{each}={handler}" for each in range(n)))
            for n in (0, 1, 10)
        },
        "processes": {str(n): for_steps(steps, processes=n) for n in (1, 2, 4, 8)},
    }


def run(case: Case, arguments: argparse.Namespace, seed: int) -> Outcome:
    settings = [*case.settings, f"seed={seed}"]
    return case.work.run(arguments, *settings, gauge=common.private_memory, interval=INTERVAL)


def grow(name: str, cases: dict[str, Case], arguments: argparse.Namespace) -> None:
    works = {size: partial(run, case, arguments) for size, case in cases.items()}
    first = None
    for size, outcomes in common.interleaved(works, arguments.repeats).items():
        times = [outcome.result["timing"]["train_s"] for outcome in outcomes]
        memory = median(max(outcome.memory) for outcome in outcomes)
        first = first or (median(times), memory)
        cells = [spread(times, "s"), f"{median(times) / first[0]:.2f}"]
        print_row([name, size, *cells, f"{memory:.0f} MB", f"{memory / first[1]:.2f}"])


def long_run(arguments: argparse.Namespace) -> None:
    """The least that a step can be, so that the framework's part of it is the most."""
    steps = max(1, round(1_000_000 * arguments.scale))
    outcome = run(for_steps(steps, "model.hidden=[]", batch=1), arguments, seed=0)
    count, seconds = outcome.result["steps"], outcome.result["timing"]["train_s"]
    print_header("run", "step", *(f"private memory at {tenths}0%" for tenths in (1, 5, 9)))
    memory = (outcome.memory[len(outcome.memory) * tenths // 10] for tenths in (1, 5, 9))
    cells = [f"{count:,} steps", f"{1e6 * seconds / count:.0f} µs"]
    print_row([*cells, *(f"{each:.1f} MB" for each in memory)])


def copies_of_a_run(count: int, arguments: argparse.Namespace, folder: str) -> list[Path]:
    first, *others = (Path(folder, str(n)) for n in range(count))
    binary = arguments.binaries / "orchestrator"
    common.measure([binary, "run", DIGITS, "--run-dir", first, "--set=training.epochs=2"])
    return [first, *(shutil.copytree(first, other, copy_function=os.link) for other in others)]


def report(count: int, arguments: argparse.Namespace, _seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        runs = copies_of_a_run(count, arguments, folder)
        return common.measure([arguments.binaries / "orchestrator", "report", *runs])


def list_runs(count: int, arguments: argparse.Namespace, _seed: int) -> Outcome:
    """One run in ten is lost, so that its checkpoint is read in place of a result."""
    with tempfile.TemporaryDirectory() as folder:
        for run_dir in copies_of_a_run(count, arguments, folder)[::10]:
            (run_dir / "result.json").unlink()
        outcome = common.measure([arguments.binaries / "orchestrator", "list", folder])
    if len(outcome.result["runs"]) != count:
        raise SystemExit(f"{len(outcome.result['runs'])} of {count} runs were listed")
    return outcome


def on_digits(settings: list[str], arguments: argparse.Namespace, _seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        command = [arguments.binaries / "orchestrator", "run", DIGITS, "--run-dir", folder]
        return common.measure([*command, *(f"--set={each}" for each in settings)])


def layers(count: int, arguments: argparse.Namespace, seed: int) -> Outcome:
    """One step, so that it is nearly all start-up."""
    return on_digits([f"model.hidden={[2] * count}", "training.max_steps=1"], arguments, seed)


def checkpoints(count: int, arguments: argparse.Namespace, seed: int) -> Outcome:
    """One after every step, and all of them kept."""
    length = [f"training.max_steps={count}", f"training.epochs={count}"]
    saving = 'checkpoint={ every = "1 step", keep = "all" }'
    outcome = on_digits(["model.hidden=[]", "handlers={}", *length, saving], arguments, seed)
    if outcome.result["steps"] != count:
        raise SystemExit(f"the run ended after {outcome.result['steps']} of {count} steps")
    return outcome


# Each is timed as a whole command, at this size and at ten times that.
COMMANDS: dict[str, tuple[int, Callable[[int, argparse.Namespace, int], Outcome]]] = {
    "layers": (800, layers),
    "checkpoints": (400, checkpoints),
    "report": (100, report),
    "list": (100, list_runs),
}


def grow_command(name: str, arguments: argparse.Namespace) -> None:
    size, command = COMMANDS[name]
    least = max(2, round(size * arguments.scale))
    works = {f"{n:,}": partial(command, n, arguments) for n in (least, 10 * least)}
    first = None
    for number, outcomes in common.interleaved(works, arguments.repeats).items():
        times = [outcome.seconds for outcome in outcomes]
        first = first or median(times)
        print_row([name, number, spread(times, "s"), f"{median(times) / first:.2f}"])


def main() -> None:
    parser = common.new_parser(__doc__)
    rows = ["samples", "steps", "parameters", "handlers", "processes", *COMMANDS, "long-run"]
    add_arguments(parser, rows, repeats=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies samples and steps")
    arguments = parser.parse_args()
    chosen = {name: cases for name, cases in series(arguments).items() if name in arguments.rows}
    if chosen:
        print_header("of", "number", "training time", "ratio", "private memory", "ratio")
    for name, cases in chosen.items():
        grow(name, cases, arguments)
    commands = [name for name in COMMANDS if name in arguments.rows]
    if commands:
        print_header("of", "number", "the command's time", "ratio")
    for name in commands:
        grow_command(name, arguments)
    if "long-run" in arguments.rows:
        long_run(arguments)


if __name__ == "__main__":
    main()
