"""A class or function that takes an output and a target, and how a mean becomes sums."""

import functools
import inspect
import json
from typing import Any

import torch
from torch import nn

from . import naming
from .failures import Refused
from .handler import Stateful
from .host import Table, device_of

# Each sample's sum of terms, and their number; without those, each sample counts once.
Terms = tuple[torch.Tensor, torch.Tensor | None]


def terms_of_mean(mean: torch.Tensor, samples: int, weights: torch.Tensor | None = None) -> Terms:
    """Terms that add up to the sum that the mean was taken of."""
    mean = mean.reshape(())
    if weights is None:
        return mean.expand(samples), None
    weights = weights.to(torch.promote_types(mean.dtype, torch.float32))
    beside = weights.to(mean.device, non_blocking=mean.is_cuda)
    # The mean of nothing is NaN. Weights on the host tell that without waiting for a GPU.
    return (mean * beside if weights.any() else torch.zeros_like(beside)), weights


class Loss(Stateful):
    def __init__(self, table: Table, context: Table) -> None:
        is_pytorchs = table["python"].startswith("torch.nn")
        args, device = dict(table.get("args", {})), device_of(context)
        for name in ["weight", "pos_weight"]:
            if is_pytorchs and name in args:
                args[name] = torch.tensor(args[name], dtype=torch.float32, device=device)
        super().__init__(construct({**table, "args": args}))
        self.args = args
        if self.option("reduction") == "sum":
            advice = "leave `reduction` out, and use `scale` for another size"
            raise Refused("args", f"a sum would depend on the number of processes; {advice}")
        if isinstance(self.object, nn.Module):
            if any(it.requires_grad for it in self.object.parameters()):
                advice = "make it a part of the model, and have that return the loss"
                raise Refused("python", f"no optimizer would train its parameters; {advice}")
            self.object.to(device)
            self.has_state = not is_pytorchs and bool(self.object.state_dict())
        function = getattr(self.object, "func", None)
        self.weighs_classes = isinstance(self.object, nn.CrossEntropyLoss | nn.NLLLoss) or (
            function in (nn.functional.cross_entropy, nn.functional.nll_loss)
        )
        # A copy, since targets come on the host. A module with a state may change its own.
        weight = self.option("weight") if self.weighs_classes and not self.has_state else None
        self.weight_on_host = None if weight is None else weight.cpu()

    def option(self, name: str, default: Any = None) -> Any:
        return getattr(self.object, name, self.args.get(name, default))

    def declaration(self) -> str:
        """A state is saved after each event that its owner gets."""
        return json.dumps({"subscriptions": [{"event": "batch_end"}] if self.has_state else []})

    def on_event(self, call: Any) -> None:
        pass

    def compute(self, output: torch.Tensor, target: torch.Tensor) -> Terms:
        weights, samples = self.class_weights(target), len(output)
        if target.is_cpu and output.is_cuda:
            target = target.contiguous().pin_memory()
        target = target.to(output.device, non_blocking=output.is_cuda)
        # As autocast would do for a loss.
        if output.dtype in (torch.float16, torch.bfloat16):
            output = output.float()
        # A table's targets are a column. Against a row of outputs, they would be broadcast.
        if target.is_floating_point() and target.numel() == output.numel() == samples:
            target = target.reshape(output.shape)
        if isinstance(self.object, nn.Module):
            self.object.train(torch.is_grad_enabled())
        loss = self.object(output, target)
        if not isinstance(loss, torch.Tensor):
            raise Refused("", f"it gives a {type(loss).__name__}, and not a tensor")
        if loss.dim() == 0:
            return terms_of_mean(loss, samples, weights)
        if len(loss) != samples:
            wanted = f"one number, or a row for each of the {samples} samples"
            raise Refused("", f"it gives the shape {list(loss.shape)}, and must give {wanted}")
        rows = loss.reshape(samples, -1)
        return (rows.mean(1), None) if weights is None else (rows.sum(1), weights)

    def class_weights(self, target: torch.Tensor) -> torch.Tensor | None:
        """What PyTorch divides these losses by, sample by sample."""
        if not self.weighs_classes or target.is_floating_point():
            return None
        counts = target != self.option("ignore_index", -100)
        is_at_hand = target.is_cpu and self.weight_on_host is not None
        weight = self.weight_on_host if is_at_hand else self.option("weight")
        weights = counts.float() if weight is None else weight.to(target.device)[target * counts]
        return (weights * counts).reshape(len(target), -1).sum(1)


def construct(table: Table) -> Any:
    """A function that takes the output and the target is the loss itself; any other makes it."""
    function = naming.find(table, "python")
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters.values()
        free = [it for it in parameters if it.default is it.empty and it.name not in table["args"]]
        if len([it for it in free if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]) >= 2:
            naming.check_arguments(function, table, None, None)
            return functools.partial(function, **table["args"])
    return function if isinstance(function, nn.Module) else naming.call(table)
