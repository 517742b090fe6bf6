"""What background handlers cost training.

    python3 benches/background.py [FOLDER] [--epochs N] [--rounds N]

FOLDER holds the binaries and plugins, `libtest_recorder.so` among them. Each setting trains the
same network on the digits in every round, and is compared with that round's run without handlers.
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
BASELINE = "no handler"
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
    library = json.dumps(str(folder / "libtest_recorder.so"))
    slow = f"[handlers.slow]\nplugin = {library}\nseconds = 1\n"
    return {
        BASELINE: "",
        "no handler, again (noise)": "",
        "1 s per call": slow,
        "1 s per call, every step": slow + "[plots.loss]\nevery = 1\n",
        "tensorboard, and visdom with no server": (
            f"[handlers.tensorboard]\n[handlers.visdom]\nserver = 'http://127.0.0.1:{port}'\n"
        ),
    }


def seconds_per_step(folder: Path, epochs: int, tables: str) -> float:
    data = json.dumps(str(REPOSITORY / "examples/digits/train.csv"))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "bench.toml").write_text(EXPERIMENT.format(data=data, epochs=epochs) + tables)
        command = [str(folder / "orchestrator"), "run", "bench.toml", "--run-dir", "run"]
        run = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if run.returncode != 0:
            raise SystemExit(run.stderr)
        # A handler that never ran would cost nothing either.
        traces = {"slow": "heard", "tensorboard": "tensorboard", "visdom": "visdom.log"}
        for handler, trace in traces.items():
            if f"[handlers.{handler}]" in tables and not Path(scratch, "run", trace).exists():
                raise SystemExit(f"`{handler}` didn't run:\n{run.stderr}")
    result = json.loads(run.stdout)
    return float(result["timing"]["train_s"] / result["steps"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=REPOSITORY / "target/release")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()

    # Bound and not listening, so the port is ours and refuses connections.
    with socket.socket() as absent:
        absent.bind(("127.0.0.1", 0))
        tables = settings(folder, absent.getsockname()[1])
        times: dict[str, list[float]] = {name: [] for name in tables}
        for number in range(arguments.rounds):
            for name in random.Random(number).sample(list(tables), len(tables)):
                times[name].append(seconds_per_step(folder, arguments.epochs, tables[name]))

    print(f"{'':40}{'ms a step':>10}{'ratio':>8}{'quickest':>10}  range")
    for name, own in times.items():
        ratios = [time / base for time, base in zip(own, times[BASELINE], strict=True)]
        medians = f"{statistics.median(own) * 1e3:10.3f}{statistics.median(ratios):8.3f}"
        # Other work on the machine only ever adds time, so the quickest runs compare best.
        quickest = min(own) / min(times[BASELINE])
        print(f"{name:40}{medians}{quickest:10.3f}  {min(ratios):.3f} to {max(ratios):.3f}")


if __name__ == "__main__":
    main()
