"""python with_optuna.py EXPERIMENT TRIALS"""

import json
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen

import optuna


def objective(trial: optuna.Trial) -> float:
    lr = trial.suggest_float("optimizers.adam.lr", 1e-5, 0.1, log=True)
    log, seen = Path(f"runs/optuna-{time.time_ns()}/metrics.jsonl"), 0
    flags = ["-q", f"--run-dir={log.parent}", f"--set=optimizers.adam.lr={lr}"]
    with Popen(["orchestrator", "run", sys.argv[1], *flags], stdout=PIPE) as run:
        while run.poll() is None:
            lines = log.read_text().split("\n")[seen:-1] if log.exists() else []  # whole ones only
            seen += len(lines)
            for record in (each for each in map(json.loads, lines) if each["phase"] == "valid"):
                loss = record["metrics"]["loss"]
                trial.report(float("nan" if loss is None else loss), record["epoch"])
                if trial.should_prune():
                    run.terminate()  # SIGTERM: the run saves, and stops
                    raise optuna.TrialPruned
            time.sleep(0.02)
        value = (json.loads(run.communicate()[0])["objective"] or {}).get("value")
    return float("nan" if value is None else value)  # NaN marks the trial as failed


pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=int(sys.argv[2]))
print(json.dumps({"value": study.best_value, "params": study.best_params}))
