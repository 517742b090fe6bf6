"""This build beside an earlier release, in runs that take turns.

Usage: python3 benches/releases.py --earlier FOLDER_OF_ITS_BINARIES
"""

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path

from common import Outcome, interleaved, new_parser, print_header, print_row, spread
from fashion import Work, add_arguments, step_ms


def total_ms(outcome: Outcome) -> float:
    return 1e3 * outcome.seconds


# Each with its title, its work, its settings and what is measured.
ROWS: dict[str, tuple[str, Work, list[str], Callable[[Outcome], float]]] = {
    "start": ("start to result", Work(limit=64), [], total_ms),
    "mlp": ("`mlp` step", Work(), [], step_ms),
    "tiny": (
        "step of one layer on one sample",
        Work(limit=10_000),
        ["model.hidden=[]", "training.batch_size=1"],
        step_ms,
    ),
    "mlp-2": ("`mlp` step, 2 processes", Work(processes=2, limit=32_000), [], step_ms),
    "convnet": ("`convnet` step", Work("convnet", limit=1_280), [], step_ms),
}


def measured(row: str, arguments: argparse.Namespace, _round: int) -> float:
    _, work, settings, figure = ROWS[row]
    return figure(work.run(arguments, *settings))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--earlier", type=Path, required=True, help="the folder of its binaries")
    add_arguments(parser, list(ROWS), repeats=9)
    now = parser.parse_args()
    then = argparse.Namespace(data=now.data, binaries=now.earlier.resolve())
    print_header("work", "earlier", "now", "median ratio")
    for row in now.rows:
        sides = {"then": then, "now": now}
        works = {name: functools.partial(measured, row, side) for name, side in sides.items()}
        times = interleaved(works, now.repeats).values()
        ratio = statistics.median(b / a for a, b in zip(*times, strict=True))
        print_row([ROWS[row][0], *(spread(each, "ms") for each in times), f"{ratio:.2f}"])


if __name__ == "__main__":
    main()
