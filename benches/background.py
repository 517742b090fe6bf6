"""What a slow background handler costs training.

    python3 benches/background.py [FOLDER OF THE BINARIES]

Two runs in a row differ by far more than that. So a run with the handler and one without share one
core, at the same time, and whatever else slows the machine slows both. Their processor time, of all
processes, shows added work; their training time shows any waiting.
"""

import json
import os
import socket
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import REPOSITORY, new_parser

SLOW = json.dumps([{"plugin": "slow", "hook": "step_end", "action": "sleep", "amount": 1000}])
EXPERIMENT = """
model = {{ type = "mlp", hidden = [512, 512] }}
data = {{ target = "label", id = "name", train = {{ path = {data} }} }}
training = {{ epochs = {epochs}, batch_size = 128 }}
checkpoint = {{ every = "1h" }}
launch = {{ threads = 1, grace = "3s" }}
losses.cross_entropy = {{}}
optimizers.adam = {{}}
"""


def settings(folder: Path, port: int) -> dict[str, str]:
    # A library without libtorch, whose loading would be counted too. It hears of every step.
    library = json.dumps(str(folder / "libtest_fault_handlers.so"))
    return {
        "no handler, again (noise)": "",
        "1 s per call": f"[handlers.slow]\ntype = 'background'\nplugin = {library}\n",
        "tensorboard, and visdom with no server": (
            f"[handlers.tensorboard]\n[handlers.visdom]\nserver = 'http://127.0.0.1:{port}'\n"
        ),
    }


def costs(folder: Path, epochs: int, tables: str, core: int) -> tuple[float, float]:
    """Seconds of processor time, and of training."""
    data = json.dumps(str(REPOSITORY / "examples/digits/train.csv"))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "bench.toml").write_text(EXPERIMENT.format(data=data, epochs=epochs) + tables)
        command = ["taskset", "-c", str(core), str(folder / "orchestrator"), "run", "bench.toml"]
        command += ["--run-dir", "run"]
        quiet = subprocess.DEVNULL
        environment = {**os.environ, "TEST_FAULTS": SLOW}
        run = subprocess.Popen(command, cwd=scratch, env=environment, stdout=quiet, stderr=quiet)
        _, run.returncode, usage = os.wait4(run.pid, 0)
        if run.returncode != 0:
            raise SystemExit(f"the run failed, with:\n{tables}")
        # A handler that never ran would cost nothing either.
        traces = {
            "slow": "trace.jsonl",
            "tensorboard": "run/tensorboard",
            "visdom": "run/visdom.log",
        }
        for handler, trace in traces.items():
            if f"[handlers.{handler}]" in tables and not Path(scratch, trace).exists():
                raise SystemExit(f"`{handler}` didn't run")
        if (
            "[handlers.slow]" in tables
            and len(Path(scratch, "trace.jsonl").read_text().splitlines()) > 100
        ):
            raise SystemExit("`slow` heard so much that it can't have been slow")
        result = json.loads(Path(scratch, "run/result.json").read_text())
    return usage.ru_utime + usage.ru_stime, float(result["timing"]["train_s"])


def ratios(folder: Path, epochs: int, tables: str, core: int) -> tuple[float, float]:
    with ThreadPoolExecutor(2) as pool:
        base, own = pool.map(lambda each: costs(folder, epochs, each, core), ["", tables])
    return own[0] / base[0], own[1] / base[1]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder, core = arguments.binaries, max(os.sched_getaffinity(0))

    # Bound and not listening, so the port is ours and refuses connections.
    with socket.socket() as absent:
        absent.bind(("127.0.0.1", 0))
        print(f"{'against no handler: median (range)':40}{'processor time':26}training time")
        for name, tables in settings(folder, absent.getsockname()[1]).items():
            rounds = [
                ratios(folder, arguments.epochs, tables, core) for _ in range(arguments.rounds)
            ]
            cells = [
                f"{statistics.median(each):.3f} ({min(each):.3f} to {max(each):.3f})"
                for each in zip(*rounds, strict=True)
            ]
            print(f"{name:40}{cells[0]:26}{cells[1]}", flush=True)


if __name__ == "__main__":
    main()
