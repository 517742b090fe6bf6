"""Runs an exported `model.py` without orchestrator, and without the other packages named."""

import importlib
import pickle
import sys

folder, *absent = sys.argv[1:]
sys.modules.update(dict.fromkeys(["orchestrator", *absent]))
sys.path[0] = folder
model = importlib.import_module("model")


def outcome(items):
    try:
        return model.predict(items).tolist()
    except (TypeError, ValueError) as error:
        return str(error)


pickle.dump([outcome(items) for items in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
