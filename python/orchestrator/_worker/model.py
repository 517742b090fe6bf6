"""An `nn.Module`, as the loop's model."""

import fnmatch
import itertools
from typing import Any

import torch

from . import batches, patches, seeding, signature
from .failures import Refused, listing, unknown
from .host import Host, Table, device_of
from .loss import Terms, terms_of_mean
from .optimizer import Optimizer
from .state import ExtraState, Keeper, ShardState
from .weights import Named, Weights

# The phase, the epoch, the step, and the batch, which is 0 in the dry run.
Place = tuple[str, int, int, int]
# Outputs, losses, and what it records as sums and weights.
Given = tuple[list[tuple[str, Any]], list[tuple[str, Terms]], list[tuple[str, Any, float]]]


class Model:
    """What a plain module and a LightningModule have in common."""

    def __init__(self, module: torch.nn.Module, table: Table, context: Table, host: Host) -> None:
        self.module, self.table, self.context, self.host = module, table, context, host
        self.device = device_of(context)
        if context["gpus"] and not any(it.is_cuda for it in module.parameters()):
            module.to(self.device)
        self.weights = Weights(module, host)
        self.always_in_eval = matching(module, table.get("eval_mode", []))
        self.is_training: bool | None = None
        self.has_begun = self.has_trained = False
        self.must_compile: bool = table.get("compile", False)
        patches.prepare_for_compiling(host, self.must_compile)
        extra = ExtraState(module)
        keepers: dict[str, Keeper] = {"extra": extra} if extra.owners else {}
        self.state = ShardState(keepers)

    def parameters(self) -> Named:
        return self.weights.parameters

    def buffers(self) -> Named:
        return self.weights.buffers

    def declaration(self) -> str:
        return "{}"

    def own_optimizer(self) -> tuple[Optimizer, list[str]] | None:
        return None

    def save_state(self) -> str | None:
        return self.state.save()

    def load_state(self, text: str, shard: int = 0, shards: int | None = None) -> None:
        if self.state.take(text, shard, shards):
            self.restore()

    def restore(self) -> None:
        self.state.restore()
        self.is_training = None

    def settle(self) -> None:
        self.weights.settle()

    def close(self) -> None:
        pass

    def step(self, place: Place, samples: int, fields: dict[str, Any], collated: Any) -> Given:
        is_training, is_dry_run = place[0] == "train", place[3] == 0
        self.state.line = None
        seeding.follow_torch()
        self.set_mode(is_training)
        if self.must_compile and not is_dry_run:
            self.must_compile = False
            self.host.set_loading(True)
            self.compile()
            self.host.set_loading(False)
        if not self.has_begun:
            self.has_begun = True
            self.begin()
        is_first = is_training and not is_dry_run and not self.has_trained
        before = self.unsaved_numbers() if is_first else {}
        if is_training and samples == 1:
            with patches.batch_norm_for_one_sample():
                given = self.forward(place, samples, fields, collated)
        else:
            given = self.forward(place, samples, fields, collated)
        if is_first:
            self.has_trained = True
            self.warn_of_attributes(before)
        if is_training and is_dry_run:
            results = [*(it for _, it in given[0]), *(terms[0] for _, terms in given[1])]
            patches.refuse_hidden_gradients(self.module, results)
        # Otherwise the backward pass still needs the tensors as they are.
        if is_dry_run or not is_training:
            self.settle()
        return given

    def begin(self) -> None:
        """Before the dry run, when the optimizers have their parameters."""
        self.weights.note_frozen()

    def set_mode(self, is_training: bool) -> None:
        if is_training != self.is_training:
            self.is_training = is_training
            self.module.train(is_training)
            self.hold_in_eval()

    def hold_in_eval(self) -> None:
        for each in self.always_in_eval:
            each.eval()
            # cuDNN can't differentiate them in eval mode. Train mode without dropout is the same.
            for layer in each.modules():
                if isinstance(layer, torch.nn.RNNBase) and self.device.type == "cuda":
                    layer.dropout, layer.training = 0.0, bool(self.is_training)

    def compile(self) -> None:
        raise NotImplementedError

    def compiled(self, function: Any) -> Any:
        """A dynamic kernel would round by which shapes this process happens to have met."""
        has_shards = "shards" in self.context["experiment"]["training"]
        return torch.compile(function, dynamic=False if has_shards else None)

    def forward(self, place: Place, samples: int, fields: dict[str, Any], collated: Any) -> Given:
        raise NotImplementedError

    def saved_modules(self) -> set[str]:
        """The paths of those whose own attributes a checkpoint sees to."""
        return set(ExtraState(self.module).owners)

    def unsaved_numbers(self) -> dict[str, str]:
        saved = self.saved_modules()
        return {
            f"{path}.{name}".lstrip("."): repr(value)
            for path, owner in self.module.named_modules()
            for name, value in vars(owner).items()
            if type(value) in (int, float) and path not in saved
        }

    def warn_of_attributes(self, before: dict[str, str]) -> None:
        if changed := [
            name for name, it in self.unsaved_numbers().items() if before.get(name) != it
        ]:
            self.host.warn(
                f"the model assigns to {listing(changed)}, which checkpoints don't keep, so a "
                "resumed run may differ unless that is only a cache; keep such state in a buffer, "
                "or give it through `get_extra_state`"
            )

    def terms(
        self, name: str, loss: Any, samples: int, fields: dict[str, Any], collated: Any
    ) -> Terms:
        if not isinstance(loss, torch.Tensor):
            raise Refused("losses", f"`{name}` is a {type(loss).__name__}, and not a tensor")
        field = self.table.get("loss_weight")
        if loss.dim() > 0 and not (loss.numel() == 1 and (field or samples > 1)):
            return loss, None
        if field is None:
            return terms_of_mean(loss, samples)
        if not isinstance(fields.get(field), torch.Tensor):
            raise Refused("loss_weight", unknown("field of numbers", field, fields))
        counted = batches.on_host(collated, fields)[field]
        return terms_of_mean(loss, samples, counted.reshape(samples, -1).sum(1))


class PlainModel(Model):
    def __init__(self, module: torch.nn.Module, table: Table, context: Table, host: Host) -> None:
        super().__init__(module, table, context, host)
        self.losses: list[str] = table.get("losses", [])
        self.bindings: dict[tuple[str, ...], tuple[list[str], dict[str, str]]] = {}
        # The names of all that `forward` has returned, in any mode.
        self.results: set[str] = set()
        self.call = module

    def compile(self) -> None:
        """Where the user's code has compiled it, that wrapper has their options."""
        is_compiled = "compiled" in self.table
        self.call = self.table["compiled"] if is_compiled else self.compiled(self.module)

    def forward(self, place: Place, samples: int, fields: dict[str, Any], collated: Any) -> Given:
        values = fields if collated is None else {**batches.named(collated), **fields}
        known = tuple(values)
        if known not in self.bindings:
            inputs, may_lack = self.table.get("inputs"), self.host.job == "predict"
            self.bindings[known] = signature.bind(self.module, inputs, known, may_lack)
        in_order, by_keyword = self.bindings[known]

        def value(field: str) -> Any:
            if field in fields:
                return fields[field]
            return batches.moved(values[field], self.device, {})

        keywords = {name: value(field) for name, field in by_keyword.items()}
        results, is_keyed = signature.results_of(self.call(*map(value, in_order), **keywords))

        outputs = signature.picked(results, is_keyed, self.table.get("outputs"))
        if place[3] == 0:
            self.check_names(place[0] == "train", results, is_keyed, outputs)
        losses = [(name, outputs.get(name, results.get(name))) for name in self.losses]
        given = ((name, it) for name, it in losses if it is not None)
        terms = [(name, self.terms(name, it, samples, fields, collated)) for name, it in given]
        kept = ((name, self.output(name, it, samples)) for name, it in outputs.items())
        return [(name, it) for name, it in kept if it is not None], terms, []

    def output(self, name: str, result: Any, samples: int) -> Any:
        """`None` for a loss, and for what is no tensor, such as a transformer's cache."""
        if name in self.losses:
            return None
        if not isinstance(result, torch.Tensor):
            return batches.as_field(result, samples)
        if result.dim() == 0 and (samples > 1 or name == "loss"):
            advice = "list it in `losses` if it is one, or else leave it out of `outputs`"
            raise Refused("", f"`forward` returns `{name}` as one number; {advice}")
        return result

    def check_names(
        self, is_training: bool, results: dict[str, Any], is_keyed: bool, outputs: dict[str, Any]
    ) -> None:
        """The dry run's training pass comes last, so by then all modes have been seen."""
        self.results |= results.keys()
        if not is_training:
            return
        listed = self.table.get("outputs") or []
        picks = listed.values() if isinstance(listed, dict) else listed if is_keyed else []
        for name in set(picks) - self.results:
            raise Refused("outputs", unknown("result of `forward`", name, sorted(self.results)))
        given = {name for name, it in (results | outputs).items() if it is not None}
        for name in set(self.losses) - given:
            raise Refused("losses", unknown("result of `forward`", name, sorted(given)))


def matching(module: torch.nn.Module, patterns: list[str]) -> list[torch.nn.Module]:
    submodules = dict(itertools.islice(module.named_modules(), 1, None))
    matched = []
    for pattern in patterns:
        if not (names := fnmatch.filter(submodules, pattern)):
            message = f"`{pattern}` matches no submodule; there are {listing(submodules)}"
            raise Refused("eval_mode", message)
        matched += [submodules[name] for name in names]
    return matched
