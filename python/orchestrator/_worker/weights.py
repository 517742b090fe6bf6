"""A module's parameters and buffers, as tensors whose memory the loop can hold on to."""

from collections.abc import Iterable

import torch

from .failures import Refused, listing
from .host import Host

Named = list[tuple[str, torch.Tensor]]
# libtorch aligns its own memory to this. Kernels may round differently on any other.
ALIGNMENT = 64


class Pinned:
    """Undoes `tensor.data = other`, and keeps the values: checkpoints read the first memory."""

    def __init__(self, named: Iterable[tuple[str, torch.Tensor]]) -> None:
        self.tensors = [(name, it, it.detach(), it.data_ptr()) for name, it in named]

    def settle(self) -> None:
        for name, tensor, memory, address in self.tensors:
            if tensor.data_ptr() != address:
                copy(name, tensor, memory)
                tensor.data = memory


def copy(name: str, new: torch.Tensor | None, old: torch.Tensor) -> None:
    if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
        now = "None" if new is None else f"{new.dtype} {list(new.shape)}"
        raise Refused(
            "",
            f"`{name}` was {old.dtype} {list(old.shape)} and is now {now}; what a checkpoint "
            "holds must keep its shape and type, and a cache can be `persistent=False`",
        )
    old.detach().copy_(new.detach())


class Weights:
    def __init__(self, module: torch.nn.Module, host: Host) -> None:
        self.host = host
        check_parameters(module)
        stored = module.state_dict(keep_vars=True).items()
        is_parameter = {id(it): True for it in module.parameters()}
        is_parameter |= {id(it): False for it in module.buffers() if it.layout == torch.strided}
        named = [(name, it) for name, it in stored if id(it) in is_parameter]
        held = {id(it) for _, it in named}
        named += [(name, it) for name, it in module.named_parameters() if id(it) not in held]
        self.parameters = [(name, it) for name, it in named if is_parameter[id(it)]]
        self.buffers = [(name, it) for name, it in named if not is_parameter[id(it)]]
        self.names = {id(it): name for name, it in named}
        # A transformer's weights come mapped from its file, which may change or go. On a GPU, a
        # recurrent layer's must stay in the one block that cuDNN wants.
        for tensor in (it for _, it in named if it.is_cpu):
            if tensor.data_ptr() % ALIGNMENT or not tensor.untyped_storage().resizable():
                tensor.data = tensor.detach().clone()
        self.pinned = Pinned(named)
        self.slots = [
            (f"{path}.{name}".lstrip("."), slots, name, tensor)
            for path, owner in module.named_modules()
            for slots in [owner._parameters, owner._buffers]
            for name, tensor in slots.items()
        ]
        self.unsaved = [slot for slot in self.slots if id(slot[3]) not in self.names]
        self.slots = [slot for slot in self.slots if id(slot[3]) in self.names]
        self.versions = [version_of(slot[3]) for slot in self.unsaved]
        self.frozen: Named = []

    def note_frozen(self) -> None:
        self.frozen = [(name, it) for name, it in self.parameters if not it.requires_grad]

    def settle(self) -> None:
        """Puts what the module has assigned to its buffers into the tensors that the loop has."""
        for path, slots, name, tensor in self.slots:
            if (now := slots.get(name)) is not tensor:
                if tensor.requires_grad:
                    raise Refused("", f"it has replaced the parameter `{path}`; change it in place")
                copy(path, now, tensor)
                slots[name] = tensor
        self.pinned.settle()
        for name, tensor in self.frozen:
            if tensor.requires_grad:
                raise Refused(
                    "",
                    f"`{name}` was frozen when the run began, so nothing would train it; leave it "
                    "trainable in the constructor, and freeze it later",
                )
        if self.unsaved:
            self.warn_of_unsaved()

    def warn_of_unsaved(self) -> None:
        for (path, slots, name, tensor), version in zip(self.unsaved, self.versions, strict=True):
            if slots.get(name) is not tensor or version_of(tensor) != version:
                self.unsaved = []
                self.host.warn(
                    f"the model changes `{path}`, which checkpoints don't keep, so a resumed run "
                    "may differ unless that is only a cache; make it a persistent buffer"
                )
                return


def version_of(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None or tensor.is_inference() else int(tensor._version)


def check_parameters(module: torch.nn.Module) -> None:
    named = list(module.named_parameters())
    if lazy := [name for name, it in named if torch.nn.parameter.is_lazy(it) or it.is_meta]:
        advice = "call the module once on a sample before you return it, or give its layers sizes"
        raise Refused("", f"there are no values yet in {listing(lazy)}; {advice}")
    if hooked := [name for name, it in named if it._post_accumulate_grad_hooks]:
        advice = "`.grad` is never accumulated, so use a handler's `on_gradients_ready`"
        raise Refused("", f"the post-accumulate hooks of {listing(hooked)} wouldn't run; {advice}")
    first: dict[object, str] = {}
    for name, it in named:
        other = first.setdefault((it.data_ptr(), it.shape, it.stride()), name)
        if other != name and it.numel():
            advice = "tie them by assigning one parameter to both, without `.data`"
            raise Refused("", f"`{other}` and `{name}` are two parameters in one memory; {advice}")
