"""Which of a LightningModule's methods are called when, and refusing the others."""

import inspect
from typing import Any

import torch

from ..failures import Refused, listing

STEPS = {"train": "training_step", "valid": "validation_step", "test": "test_step"}
# By the event and the phase at which they are called.
HOOKS: dict[tuple[str, str | None], list[str]] = {
    ("run_start", None): ["on_fit_start", "on_train_start"],
    ("epoch_start", None): ["on_train_epoch_start"],
    ("phase_end", "train"): ["on_train_epoch_end"],
    ("phase_start", "valid"): ["on_validation_start", "on_validation_epoch_start"],
    ("phase_end", "valid"): ["on_validation_epoch_end", "on_validation_end"],
    ("phase_start", "test"): ["on_test_start", "on_test_epoch_start"],
    ("phase_end", "test"): ["on_test_epoch_end", "on_test_end"],
    ("run_end", None): ["on_train_end", "on_fit_end"],
}
HONOURED = {"setup", "configure_model", "teardown"}.union(*HOOKS.values())
# The hooks that Lightning defines outside its classes of hooks.
OTHERS = ["backward", "configure_callbacks", "configure_gradient_clipping", "lr_scheduler_step"]
OTHERS += ["optimizer_step", "optimizer_zero_grad"]


def base_of(module: torch.nn.Module) -> Any:
    """`LightningModule`, from whichever of its two packages, if the module is one."""
    packages = ("lightning.", "pytorch_lightning.")
    bases = (it for it in type(module).__mro__ if it.__module__.startswith(packages))
    return next((it for it in bases if it.__name__ == "LightningModule"), None)


def overrides(module: torch.nn.Module, name: str) -> bool:
    return name in vars(module) or getattr(type(module), name) is not getattr(base_of(module), name)


def refuse_others(module: Any) -> None:
    if not module.automatic_optimization:
        raise Refused(
            "",
            "manual optimization (`automatic_optimization = False`) can't be honoured: it changes "
            "the weights within a step, so a crash there would leave nothing sound to save",
        )
    classes = (it for it in base_of(module).__mro__ if it.__name__.endswith("Hooks"))
    hooks = [name for it in classes for name, each in vars(it).items() if inspect.isfunction(each)]
    hooks = [name for name in [*hooks, *OTHERS] if name not in HONOURED and name[0] != "_"]
    if refused := [name for name in hooks if overrides(module, name)]:
        is_data = any(name.endswith(("dataloader", "_data")) for name in refused)
        advice = "name the datasets in [data]" if is_data else "move that work to a handler"
        raise Refused("", f"it overrides {listing(refused)}, which would never be called; {advice}")
