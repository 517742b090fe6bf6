"""Runs deep-learning experiments, and loses no work to a crash.

result = orchestrator.run("experiment.toml", processes=2)
model = orchestrator.load(result["run_dir"])
"""

from ._commands import RunError, check, evaluate, export, predict, resume, run, sweep
from ._events import Event, Setup, progress
from ._load import load

__all__ = [
    "Event",
    "RunError",
    "Setup",
    "check",
    "evaluate",
    "export",
    "load",
    "predict",
    "progress",
    "resume",
    "run",
    "sweep",
]
