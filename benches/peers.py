"""Fashion-MNIST beside PyTorch, Lightning, Ignite and a bare tch loop, with one thread a rank.

Prints a Markdown table, a piece at a time. docs/performance.md explains it.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

import common
from common import Command, measure, print_header, print_row, spread
from fashion import TEST_SAMPLES, Work, add_arguments, step_ms

OURS, BARE = "orchestrator", "bare tch loop"
TORCH, LIGHTNING, IGNITE = "PyTorch", "Lightning", "Ignite"
FLUSHED, CHANNELS_LAST = "PyTorch `--flush-denormal`", "PyTorch `--channels-last`"
PEER_ARGUMENTS = {
    TORCH: ["torch"],
    FLUSHED: ["torch", "--flush-denormal"],
    CHANNELS_LAST: ["torch", "--channels-last"],
    LIGHTNING: ["lightning"],
    IGNITE: ["ignite"],
}
CHECK_TARGET_MS = 50
# After fewer, accuracy depends on the seed more than on anything else.
LEAST_SAMPLES_FOR_ACCURACY = 30_000


@dataclass(frozen=True)
class Row:
    title: str
    work: Work
    # Seconds from start to result, milliseconds a step, or megabytes at the peak.
    unit: Literal["s", "ms", "MB"]
    # The least that each peer's figure should be, divided by ours.
    targets: dict[str, float]
    others: tuple[str, ...] = ()
    # For a row that is there for its accuracy, and takes long.
    runs_once: bool = False


START, CONVNET = Work(limit=64), Work("convnet", limit=2560)
CONVNET_TARGETS = {TORCH: 1.4, CHANNELS_LAST: 1}
ROWS = {
    "start": Row("start to result", START, "s", {TORCH: 8}, (LIGHTNING,)),
    "start-2": Row("start to result", replace(START, processes=2), "s", {TORCH: 10}, (LIGHTNING,)),
    # Adam's moments take about 800 steps to decay into denormals, and an epoch has 938.
    "mlp": Row(
        "`mlp` step", Work(epochs=2), "ms", {TORCH: 2, BARE: 1 / 1.1}, (FLUSHED, LIGHTNING, IGNITE)
    ),
    "mlp-2": Row("`mlp` step", Work(processes=2, limit=32_000), "ms", {TORCH: 5}, (LIGHTNING,)),
    "convnet": Row("`convnet` step", CONVNET, "ms", CONVNET_TARGETS),
    "convnet-2": Row("`convnet` step", replace(CONVNET, processes=2), "ms", CONVNET_TARGETS),
    "convnet-epoch": Row(
        "`convnet` step, over an epoch", Work("convnet"), "ms", {CHANNELS_LAST: 1}, runs_once=True
    ),
    "memory": Row("peak memory, `mlp`", Work(), "MB", {TORCH: 2}),
}


class Score(NamedTuple):
    figure: float
    accuracy: float


def peer_command(peer: str, work: Work, arguments: argparse.Namespace) -> Command:
    size = [f"--epochs={work.epochs}", *([f"--limit={work.limit}"] if work.limit else [])]
    if peer == BARE:
        return [arguments.binaries / "examples/bare_loop", arguments.data, *size]
    launcher = []
    if work.processes > 1 and peer != LIGHTNING:
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        launcher += [f"--nproc-per-node={work.processes}"]
    name, *flags = PEER_ARGUMENTS[peer]
    script = [str(common.REPOSITORY / "benches/train.py"), name]
    script.append("cnn" if work.model == "convnet" else work.model)
    flags += [*size, f"--ranks={work.processes}"]
    return [sys.executable, *launcher, *script, arguments.data, *flags]


def score(who: str, row: Row, arguments: argparse.Namespace, seed: int) -> Score:
    gauge = common.proportional_memory if row.unit == "MB" else None
    if who == OURS:
        outcome = row.work.run(arguments, f"seed={seed}", gauge=gauge)
        step, accuracy = step_ms(outcome), outcome.result["metrics"]["test"]["accuracy"]
    else:
        outcome = measure(peer_command(who, row.work, arguments), gauge)
        step, accuracy = 1e3 * outcome.result["step_s"], outcome.result["accuracy"]
    figures = {"s": outcome.seconds, "ms": step, "MB": max(outcome.memory, default=0)}
    return Score(figures[row.unit], accuracy)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def reaches(ours: float, theirs: float, work: Work) -> bool:
    """To within two standard errors of a difference, on a test split of that size."""
    samples = min(work.limit or TEST_SAMPLES, TEST_SAMPLES)
    return ours >= theirs - 2 * math.sqrt((ours * (1 - ours) + theirs * (1 - theirs)) / samples)


def compare(row: Row, arguments: argparse.Namespace) -> None:
    peers = [*row.targets, *([] if arguments.targets_only else row.others)]
    works = {who: partial(score, who, row, arguments) for who in [OURS, *peers]}
    scores = common.interleaved(works, 1 if row.runs_once else arguments.repeats)
    figures = {who: [each.figure for each in scores[who]] for who in works}
    accuracy = {who: median(each.accuracy for each in scores[who]) for who in works}
    title = row.title + (f", {row.work.processes} processes" if row.work.processes > 1 else "")
    has_learnt = (row.work.limit or math.inf) >= LEAST_SAMPLES_FOR_ACCURACY
    ours = f"{accuracy[OURS]:.3f}" if has_learnt else ""
    print_row([title, OURS, spread(figures[OURS], row.unit), "", "", ours])
    for peer in peers:
        ratio, least = median(figures[peer]) / median(figures[OURS]), row.targets.get(peer)
        target = f"{least:.2f}: {verdict(ratio >= least)}" if least else ""
        is_reached = reaches(accuracy[OURS], accuracy[peer], row.work)
        theirs = f"{accuracy[peer]:.3f}: {verdict(is_reached)}" if has_learnt else ""
        print_row(["", peer, spread(figures[peer], row.unit), f"{ratio:.2f}", target, theirs])


def check_bad_file(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "experiment.toml")
        file.write_text(Work().experiment(arguments.data).replace("epochs", "epohcs"))
        command = [arguments.binaries / "orchestrator", "check", file]
        outcomes = [measure(command, exit_code=2) for _ in range(arguments.repeats)]
    if "epohcs" not in outcomes[0].output:
        raise SystemExit(f"the file was refused for something else: {outcomes[0].output}")
    times = [1e3 * outcome.seconds for outcome in outcomes]
    target = f"{CHECK_TARGET_MS} ms: {verdict(median(times) < CHECK_TARGET_MS)}"
    print_row(["`check` on a bad file", OURS, spread(times, "ms"), "", target, ""])


def main() -> None:
    parser = common.new_parser(__doc__)
    add_arguments(parser, [*ROWS, "check"], repeats=5)
    parser.add_argument("--targets-only", action="store_true", help="only peers with a target")
    parser.add_argument("--limit", type=int, help="samples of each split, instead of a row's own")
    parser.add_argument("--epochs", type=int, help="instead of a row's own")
    arguments = parser.parse_args()
    print_header("work", "who", "median (range)", "peer / ours", "target", "test accuracy")
    for name in arguments.rows:
        if name == "check":
            check_bad_file(arguments)
            continue
        work = ROWS[name].work
        work = replace(
            work, limit=arguments.limit or work.limit, epochs=arguments.epochs or work.epochs
        )
        compare(replace(ROWS[name], work=work), arguments)


if __name__ == "__main__":
    main()
