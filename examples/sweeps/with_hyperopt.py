"""python with_hyperopt.py EXPERIMENT TRIALS"""

import json
import subprocess
import sys

from hyperopt import STATUS_FAIL, STATUS_OK, fmin, hp, tpe


def objective(params: dict[str, float]) -> dict[str, object]:
    sets = [f"--set={key}={value}" for key, value in params.items()]
    run = subprocess.run(["orchestrator", "run", sys.argv[1], "-q", *sets], stdout=subprocess.PIPE)
    result = json.loads(run.stdout)
    if result["status"] != "completed" or result["objective"]["value"] is None:
        return {"status": STATUS_FAIL}
    return {"status": STATUS_OK, "loss": result["objective"]["value"]}


space = {
    "optimizers.adam.lr": hp.loguniform("optimizers.adam.lr", -9, -2),
    "training.batch_size": hp.quniform("training.batch_size", 32, 256, 32),
}
print(json.dumps(fmin(objective, space, tpe.suggest, int(sys.argv[2]), show_progressbar=False)))
