"""A handler that sends a run's settings and metrics to Weights & Biases."""

import json
import re
import uuid
from typing import Any

import wandb

from orchestrator import Event, Setup


class Tracker:
    def __init__(self, project: str, every: int = 50) -> None:
        self.project, self.every = project, every
        self.run: Any = None

    def setup(self, setup: Setup) -> None:
        setup.subscribe("step_end", every=self.every)
        self.folder, self.trains = setup.run_dir, setup.steps_per_epoch > 0
        # A URL among the settings may hold a password.
        self.config = json.loads(re.sub(r'://[^\s"]*@', "://***@", json.dumps(setup.experiment)))

    def on_run_start(self, event: Event) -> None:
        # Every rank has a handler, and `evaluate` and `predict` start one too.
        if not event.is_leader() or not self.trains:
            return
        # With the same id, a resumed run continues its entry.
        file = self.folder / "wandb-id"
        if not file.exists():
            file.write_text(uuid.uuid4().hex)
        self.run = wandb.init(
            project=self.project,
            name=self.folder.name,
            id=file.read_text(),
            resume="allow",
            config=self.config,
            dir=self.folder,
        )

    def on_step_end(self, event: Event) -> None:
        self.log("step", event)

    def on_phase_scored(self, event: Event) -> None:
        self.log(str(event.phase), event)

    def on_run_end(self, event: Event) -> None:
        if self.run:
            self.run.finish(exit_code=1 if event.failure else 0)

    def log(self, series: str, event: Event) -> None:
        if self.run:
            metrics = {f"{series}/{name}": value for name, value in event.metrics.items()}
            self.run.log(metrics, step=event.step)
