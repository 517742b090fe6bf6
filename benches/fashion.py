"""Fashion-MNIST as `train.py` trains on it, as an experiment."""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import Gauge, Outcome, measure

BATCH_SIZE = {"mlp": 64, "convnet": 128}
TEST_SAMPLES = 10_000


def add_arguments(parser: argparse.ArgumentParser, rows: list[str], repeats: int) -> None:
    debian = Path("/usr/share/datasets/fashion-mnist")
    parser.add_argument("--data", type=Path, default=debian, help="the four gzipped IDX files")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--repeats", type=int, default=repeats)


@dataclass(frozen=True)
class Work:
    model: str = "mlp"
    processes: int = 1
    epochs: int = 1
    # Of the samples of each split.
    limit: int | None = None

    def experiment(self, data: Path) -> str:
        def split(prefix: str) -> str:
            images, labels = (
                json.dumps(str(data.resolve() / f"{prefix}-{name}-ubyte.gz"))
                for name in ("images-idx3", "labels-idx1")
            )
            limit = f", limit = {self.limit}" if self.limit else ""
            return f"{{ path = {images}, labels = {labels}{limit} }}"

        return f"""
            model.type = "{self.model}"
            data.train = {split("train")}
            data.test = {split("t10k")}
            training = {{ epochs = {self.epochs}, batch_size = {BATCH_SIZE[self.model]} }}
            launch = {{ processes = {self.processes}, threads = 1, device = "cpu" }}
            losses.cross_entropy = {{}}
            metrics.accuracy = {{}}
            optimizers.adam.lr = 1e-3
        """

    def run(
        self,
        arguments: argparse.Namespace,
        *settings: str,
        gauge: Gauge | None = None,
        interval: float = 0.01,
    ) -> Outcome:
        """`settings` are as for `--set`."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "experiment.toml")
            file.write_text(self.experiment(arguments.data))
            command = [arguments.binaries / "orchestrator", "run", file]
            command += ["--run-dir", Path(folder, "run"), *(f"--set={each}" for each in settings)]
            return measure(command, gauge, interval=interval)


def step_ms(outcome: Outcome) -> float:
    result = outcome.result
    return 1e3 * float(result["timing"]["train_s"] / result["steps"])
