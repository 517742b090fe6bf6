"""python with_optuna.py EXPERIMENT TRIALS"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna


def objective(trial: optuna.Trial) -> float:
    lr = trial.suggest_float("optimizers.adam.lr", 1e-5, 0.1, log=True)
    folder = Path(tempfile.mkdtemp(prefix=f"optuna-{trial.number}-", dir="runs"))
    flags = ["-q", f"--run-dir={folder}", f"--set=optimizers.adam.lr={lr}"]
    with (
        open(folder / "metrics.jsonl", "a+") as log,
        subprocess.Popen(
            ["orchestrator", "run", sys.argv[1], *flags], stdout=subprocess.PIPE
        ) as run,
    ):
        unread = ""
        while run.poll() is None:
            *lines, unread = (unread + log.read()).split("\n")  # the last may be half written
            for record in (each for each in map(json.loads, lines) if each["phase"] == "valid"):
                loss = record["metrics"]["loss"]
                trial.report(float("nan") if loss is None else loss, record["epoch"])
                if trial.should_prune():
                    run.terminate()  # SIGTERM: the run saves, and stops
                    raise optuna.TrialPruned
            time.sleep(0.02)
        value = (json.loads(run.communicate()[0])["objective"] or {}).get("value")
    return float("nan" if value is None else value)  # NaN marks the trial as failed


Path("runs").mkdir(exist_ok=True)
pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=int(sys.argv[2]))
print(json.dumps({"value": study.best_value, "params": study.best_params}))
