"""The same Python module under the orchestrator, in a plain PyTorch loop and under Lightning.

Prints a Markdown table, a piece at a time. docs/performance.md explains it.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import common
from common import measure, print_header, print_row, spread
from fashion import Work, add_arguments, step_ms
from peers import LIGHTNING, OURS, TORCH, peer_command, verdict

MODULES = common.REPOSITORY / "benches/pretrained.py"
NETWORK = f"{common.REPOSITORY}/benches/train.py:network"
START_TARGET_S = 0.5


@dataclass(frozen=True)
class Row:
    title: str
    # The MLP's, or else the name of a workload in `pretrained.py`.
    work: Work | str
    # The least that each peer's step should take, divided by ours.
    targets: dict[str, float]


ROWS = {
    "mlp": Row("MLP step", Work(epochs=2), {TORCH: 1.2, LIGHTNING: 2}),
    "mlp-2": Row("MLP step, 2 processes", Work(processes=2, limit=32_000), {TORCH: 2.5}),
    "resnet": Row("ResNet-18 step", "resnet", {TORCH: 1}),
    "distilbert": Row("DistilBERT step", "distilbert", {TORCH: 1}),
}


def run_mlp(work: Work, arguments: argparse.Namespace) -> common.Outcome:
    model = f"model={{ python = {json.dumps(NETWORK)}, args = {{ name = 'mlp' }} }}"
    return work.run(arguments, model, f"launch.python={sys.executable}")


def run_pretrained(name: str, arguments: argparse.Namespace) -> common.Outcome:
    model, samples = (json.dumps(f"{MODULES}:{name}{each}") for each in ["", "_samples"])
    experiment = f"""
        model.python = {model}
        data.train.python = {samples}
        training.batch_size = 16
        launch = {{ threads = 1, device = "cpu", python = {json.dumps(sys.executable)} }}
        losses.cross_entropy = {{}}
        optimizers.adam.lr = 1e-4
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "experiment.toml").write_text(experiment)
        command = [arguments.binaries / "orchestrator", "run", Path(folder, "experiment.toml")]
        return measure([*command, "--run-dir", Path(folder, "run")])


def step_of(who: str, work: Work | str, arguments: argparse.Namespace, _round: int) -> float:
    command: common.Command
    if isinstance(work, str):
        if who == OURS:
            return step_ms(run_pretrained(work, arguments))
        command = [sys.executable, MODULES, work]
    else:
        if who == OURS:
            return step_ms(run_mlp(work, arguments))
        command = peer_command(who, work, arguments)
    return 1e3 * float(measure(command).result["step_s"])


def compare(row: Row, arguments: argparse.Namespace) -> None:
    works = {who: partial(step_of, who, row.work, arguments) for who in [OURS, *row.targets]}
    steps = common.interleaved(works, arguments.repeats)
    print_row([row.title, OURS, spread(steps[OURS], "ms"), "", ""])
    for peer, least in row.targets.items():
        ratio = median(steps[peer]) / median(steps[OURS])
        target = f"{least:.2f}: {verdict(ratio >= least)}"
        print_row(["", peer, spread(steps[peer], "ms"), f"{ratio:.2f}", target])


def compare_start(arguments: argparse.Namespace) -> None:
    # Without the interpreter's own shutdown, which a worker doesn't have either.
    imports = f"import os, runpy; runpy.run_path({NETWORK.partition(':')[0]!r}); os._exit(0)"
    works = {
        OURS: lambda _: run_mlp(Work(limit=64), arguments).seconds,
        "imports": lambda _: measure([sys.executable, "-c", imports]).seconds,
    }
    times = common.interleaved(works, arguments.repeats)
    more = median(times[OURS]) - median(times["imports"])
    target = f"{more:.2f} s more, of {START_TARGET_S}: {verdict(more <= START_TARGET_S)}"
    print_row(["start to result", OURS, spread(times[OURS], "s"), "", ""])
    print_row(["", "the imports alone", spread(times["imports"], "s"), "", target])


def main() -> None:
    parser = common.new_parser(__doc__)
    add_arguments(parser, [*ROWS, "start"], repeats=5)
    arguments = parser.parse_args()
    print_header("work", "who", "median (range)", "peer / ours", "target")
    for name in arguments.rows:
        if name == "start":
            compare_start(arguments)
        else:
            compare(ROWS[name], arguments)


if __name__ == "__main__":
    main()
