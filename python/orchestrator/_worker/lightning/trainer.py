"""What a module finds as `self.trainer`."""

from typing import Any

from ..host import Table


class Trainer:
    def __init__(self, context: Table) -> None:
        training = context["experiment"]["training"]
        self.current_epoch = self.global_step = 0
        self.max_epochs = training.get("epochs", -1)
        self.max_steps = training.get("max_steps", -1)
        self.estimated_stepping_batches = context["total_steps"]
        self.accumulate_grad_batches = training["accumulate"]
        self.num_training_batches = context["steps_per_epoch"] * training["accumulate"]
        self.log_every_n_steps = training["log_every"]
        self.global_rank, self.world_size = context["rank"], context["world_size"]
        self.local_rank = context["local_rank"]
        self.is_global_zero = context["rank"] == 0
        self.default_root_dir = self.log_dir = context["run_dir"]
        self.training = self.validating = self.testing = self.sanity_checking = False
        self.should_stop = False
        self.logger = self.datamodule = self.progress_bar_callback = None
        self.loggers: list[Any] = []
        self.optimizers: list[Any] = []
        self.lr_scheduler_configs: list[Any] = []
        self.callback_metrics: dict[str, Any] = {}

    def move_to(self, phase: str | None, epoch: int, steps_done: int, is_dry_run: bool) -> None:
        """Lightning counts epochs from 0."""
        self.current_epoch, self.global_step = max(epoch - 1, 0), max(steps_done, 0)
        self.validating, self.testing = phase == "valid", phase == "test"
        self.training, self.sanity_checking = phase in ("train", None), is_dry_run

    def __getattr__(self, name: str) -> Any:
        # `nn.Module` would take an AttributeError within a property for the lack of that property.
        kind = AttributeError if name.startswith("_") else NotImplementedError
        raise kind(f"there is no `trainer.{name}`, since Lightning's Trainer isn't running")
