"""What snapshots cost, how soon a crash reaches a saved checkpoint, and what a lost node costs.

Usage: python3 benches/crashes.py [FOLDER OF THE BINARIES]
"""

import itertools
import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import family, new_parser, write_table

FEATURES, CLASSES, ROWS = 64, 10, 20_000
LEAST_SNAPSHOTS = 10
CRASHES = 5


@dataclass
class Model:
    name: str
    hidden: list[int]
    optimizer: str


SMALL = Model("100 k parameters", [280, 280], "adam")
# The interval grows with the state's size, so ten snapshots come soonest with SGD.
LARGE = Model("50 M parameters", [7040, 7040], "sgd")


class Bench:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.binary, self.folder = binaries / "orchestrator", folder
        write_table(folder / "train.csv", ROWS, FEATURES, CLASSES)

    def start(
        self,
        model: Model,
        seconds: float,
        snapshots: bool = True,
        processes: int = 1,
        flags: Sequence[str] = (),
    ) -> tuple["subprocess.Popen[bytes]", Path]:
        """Snapshots come by the clock: nothing is validated, and the first epoch stays best."""
        experiment = self.folder / "experiment.toml"
        experiment.write_text(f"""
            model = {{ type = "mlp", hidden = {model.hidden} }}
            data = {{ target = "label", train = {{ path = "train.csv" }} }}
            training = {{ max_time = {seconds}, batch_size = 32 }}
            objective = {{ metric = "train.loss", goal = "max" }}
            checkpoint = {{ every = "never", keep = 1, snapshots = {str(snapshots).lower()} }}
            launch = {{ processes = {processes}, device = "cpu" }}
            [losses.cross_entropy]
            [optimizers.{model.optimizer}]
        """)
        run_dir = Path(tempfile.mkdtemp(dir=self.folder))
        command = [str(self.binary), "run", str(experiment), "--quiet", "--run-dir", str(run_dir)]
        command += flags
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL), run_dir

    def run(self, model: Model, seconds: float, snapshots: bool = True) -> Any:
        result = json.loads(self.start(model, seconds, snapshots)[0].communicate()[0])
        if result["status"] != "completed":
            raise SystemExit(f"the run failed: {result['failure']['message']}")
        return result

    def snapshot_cost(self, model: Model, seconds: float) -> None:
        # The snapshots at a run's start and end come once, however long it trains.
        fixed = self.run(model, 0.001)["timing"]
        while True:
            on = self.run(model, seconds)
            count = on["timing"]["snapshots"] - fixed["snapshots"]
            if count >= LEAST_SNAPSHOTS:
                break
            seconds *= (LEAST_SNAPSHOTS + 2) / max(count, 1)
        off = self.run(model, min(seconds, 20), snapshots=False)
        spent = on["timing"]["snapshot_s"] - fixed["snapshot_s"]
        train_s = on["timing"]["train_s"]
        step_on, step_off = (each["timing"]["train_s"] / each["steps"] for each in (on, off))
        print(
            f"{model.name}: {count} snapshots of {1e3 * spent / count:.1f} ms, "
            f"{spent / train_s:.2%} of {train_s:.0f} s of training; "
            f"a step takes {step_on / step_off:.3f} times as long as with snapshots off"
        )

    def seconds_to_checkpoint(self, processes: int) -> float:
        supervisor, run_dir = self.start(SMALL, 600, processes=processes)
        log = run_dir / "metrics.jsonl"
        wait_until(lambda: log.exists() and log.stat().st_size > 0, supervisor)
        worker = family(supervisor.pid)[1]
        start = time.monotonic()
        os.kill(worker, signal.SIGKILL)
        supervisor.communicate()
        seconds = time.monotonic() - start
        failure = json.loads((run_dir / "result.json").read_text())["failure"]
        if failure["signal"] != signal.SIGKILL or failure["saved_step"] is None:
            raise SystemExit(f"nothing was saved: {failure}")
        return seconds

    def seconds_without_a_step(self) -> float:
        """The longest gap in the log of an elastic run whose second node is killed."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            flags = ["--nodes=1:2", f"--master=127.0.0.1:{probe.getsockname()[1]}"]
        flags += ["--set=training.shards=2", "--set=training.log_every=1"]
        other, _ = self.start(SMALL, 6, flags=[*flags, "--node-rank=1"])
        head, run_dir = self.start(SMALL, 6, flags=[*flags, "--node-rank=0"])
        log = run_dir / "metrics.jsonl"
        wait_until(lambda: log.exists() and log.stat().st_size > 0, head)
        for pid in family(other.pid):
            os.kill(pid, signal.SIGKILL)
        other.communicate()
        result = json.loads(head.communicate()[0])
        if (result["status"], result["world_size"]) != ("completed", 1):
            raise SystemExit(f"the run didn't go on alone: {result}")
        times: list[float] = [json.loads(line)["time"] for line in log.read_text().splitlines()]
        return max(after - before for before, after in itertools.pairwise(times))


def wait_until(condition: Callable[[], bool], process: "subprocess.Popen[bytes]") -> None:
    while not condition():
        if process.poll() is not None:
            raise SystemExit(f"the run ended early: {process.communicate()[0].decode()}")
        time.sleep(0.005)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--small", action="store_true", help="leave out the large model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.binaries, Path(folder))
        for processes, saver in [(1, "a rescue worker"), (2, "the survivor")]:
            times = [bench.seconds_to_checkpoint(processes) for _ in range(CRASHES)]
            print(
                f"from SIGKILL to the command's exit, saved by {saver}: "
                f"median {statistics.median(times):.2f} s, at most {max(times):.2f} s"
            )
        gaps = [bench.seconds_without_a_step() for _ in range(CRASHES)]
        print(
            "from the last step with a node to the first without it: "
            f"median {statistics.median(gaps):.2f} s, at most {max(gaps):.2f} s"
        )
        bench.snapshot_cost(SMALL, 10)
        if not arguments.small:
            bench.snapshot_cost(LARGE, 80)


if __name__ == "__main__":
    main()
