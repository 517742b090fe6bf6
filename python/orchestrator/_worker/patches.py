"""Where PyTorch's own behaviour doesn't suit a loop that asks autograd for the gradients."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn import functional

from .failures import Refused, listing
from .host import Host


def make_checkpointing_non_reentrant() -> None:
    """The reentrant kind hides its parameters from autograd. The other gives the same numbers."""

    def apply(function: Any, preserve_rng_state: bool, *arguments: Any) -> Any:
        return torch.utils.checkpoint.checkpoint(
            function, *arguments, use_reentrant=False, preserve_rng_state=preserve_rng_state
        )

    torch.utils.checkpoint.CheckpointFunction.apply = staticmethod(apply)


def refuse_hidden_gradients(module: torch.nn.Module, results: Iterable[Any]) -> None:
    """Another library's reentrant function would leave its parameters without gradients."""
    roots = [it for it in results if isinstance(it, torch.Tensor) and it.grad_fn]
    nodes = {it.grad_fn for it in roots}
    unseen = list(nodes)
    while unseen:
        found = {node for node, _ in unseen.pop().next_functions if node} - nodes
        nodes |= found
        unseen += found
    if not any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes):
        return
    in_graph = {id(node.variable) for node in nodes if hasattr(node, "variable")}
    torch.autograd.backward(roots, [torch.ones_like(it) for it in roots])
    with_gradient = ((name, it) for name, it in module.named_parameters() if it.grad is not None)
    hidden = [name for name, it in with_gradient if id(it) not in in_graph]
    module.zero_grad()
    if hidden:
        raise Refused(
            "",
            f"the gradients of {listing(hidden)} come from a backward pass within a custom "
            "function, as in reentrant checkpointing, and would be lost; use "
            "`torch.utils.checkpoint` instead",
        )


@contextlib.contextmanager
def batch_norm_for_one_sample() -> Iterator[None]:
    """A rank's share may be one sample. A layer left with one value a channel then uses its
    running statistics, where PyTorch would refuse."""
    original = functional.batch_norm

    def batch_norm(
        input: torch.Tensor,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        *rest: Any,
        **named: Any,
    ) -> torch.Tensor:
        training &= running_mean is None or input.numel() > input.shape[1]
        return original(input, running_mean, running_var, weight, bias, training, *rest, **named)

    functional.batch_norm = batch_norm
    try:
        yield
    finally:
        functional.batch_norm = original


def prepare_for_compiling(host: Host, is_asked_for: bool) -> None:
    """Also for a model that compiles parts of itself, which has then imported Dynamo."""
    if not is_asked_for and "torch._dynamo" not in sys.modules:
        return
    from torch._dynamo import callback_handler
    from torch._functorch import config

    # Losses with different weights each have a backward pass over the same graph.
    config.donated_buffer = False
    callback_handler.register_start_callback(lambda _: host.set_loading(True))
    callback_handler.register_end_callback(lambda _: host.set_loading(False))
