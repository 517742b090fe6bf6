"""A LightningModule, as the loop's model."""

import contextlib
import copy
import inspect
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..._events import Event, to_number
from .. import batches, seeding, signature
from ..failures import Refused, listing, unknown
from ..host import Host, Table
from ..model import Given, Model, Place
from ..optimizer import Optimizer
from ..weights import version_of
from . import hooks, optimizers
from .keepers import Attributes, Metrics, Modes, OfTrainer
from .trainer import Trainer

# A logged value with one of these names is the loss of an evaluation.
LOSS_NAMES = ["loss", "val_loss", "valid_loss", "test_loss", "val/loss", "valid/loss", "test/loss"]


class LightningModel(Model):
    def __init__(self, module: Any, table: Table, context: Table, host: Host) -> None:
        for key in table.keys() & {"inputs", "outputs", "losses"}:
            raise Refused(key, "a LightningModule's own steps decide that")
        hooks.refuse_others(module)
        self.trainer = Trainer({**context, "local_rank": int(os.environ["LOCAL_RANK"])})
        module._trainer, module.log = self.trainer, self.log
        module.optimizers = lambda use_pl_optimizer=True: (self.trainer.optimizers or [[]])[0]
        self.stage = {"train": "fit", "evaluate": "test", "predict": "predict"}[host.job]
        module.setup(self.stage)
        module.configure_model()
        super().__init__(module, table, context, host)
        self.metrics, self.modes = Metrics(module), Modes(module)
        self.attributes = Attributes(module, host)
        self.state.keepers |= {
            "metrics": self.metrics,
            "attributes": self.attributes,
            "modes": self.modes,
            "trainer": OfTrainer(self.trainer),
        }
        self.steps = {phase: getattr(module, name) for phase, name in hooks.STEPS.items()}
        if self.stage == "predict":
            self.steps = dict.fromkeys(self.steps, module.predict_step)
        self.arguments = {
            it: len(inspect.signature(self.steps[it]).parameters) for it in self.steps
        }
        self.optimizer: Optimizer | None = None
        # What the step or hook in progress has logged, each with its weight if it was given one.
        self.logged: dict[str, tuple[Any, int | None]] = {}
        # The torchmetrics objects that each phase's steps have logged.
        self.logged_metrics: dict[str, dict[str, Any]] = {phase: {} for phase in hooks.STEPS}

    def declaration(self) -> str:
        moments = [*hooks.HOOKS, ("epoch_end", None)] if self.stage != "predict" else []
        # What an epoch's last hook logs can't be known beforehand, so whatever is followed may be.
        followed = [self.context["objective"]]
        followed += [
            it.get("metric") for it in self.context["experiment"].get("handlers", {}).values()
        ]
        metrics = {
            name: None
            for name in followed
            if isinstance(name, str) and (phase := name.partition(".")[0]) in hooks.STEPS
            if name != f"{phase}.loss" and name[len(phase) + 1 :] not in self.built_in()
            if any(hooks.overrides(self.module, it) for it in hooks.HOOKS["phase_end", phase])
        }
        subscriptions = [{"event": event, "phase": phase} for event, phase in moments]
        return json.dumps({"subscriptions": subscriptions, "metrics": metrics})

    def built_in(self) -> set[str]:
        experiment = self.context["experiment"]
        return {*experiment.get("metrics", {}), *experiment.get("losses", {})}

    def own_optimizer(self) -> tuple[Optimizer, list[str]] | None:
        if not hooks.overrides(self.module, "configure_optimizers"):
            return None
        self.optimizer, names = optimizers.configure(self.module, self.weights)
        self.trainer.optimizers = [self.optimizer.optimizer]
        self.trainer.lr_scheduler_configs = list(self.optimizer.schedules or [])
        return self.optimizer, names

    def begin(self) -> None:
        super().begin()
        self.modes.trained = [it for it in self.module.parameters() if it.requires_grad]
        if self.stage == "fit":
            self.call_for_dry_run(("run_start", None))

    def call_for_dry_run(self, moment: tuple[str, str | None]) -> None:
        """The dry run's step may need what the hooks before it set up. The state is put back."""
        self.trainer.sanity_checking = True
        if names := [it for it in hooks.HOOKS[moment] if hooks.overrides(self.module, it)]:
            with self.undone():
                for name in names:
                    getattr(self.module, name)()

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Takes back what a hook that runs a second time does to the weights and the rates."""
        buffers = (buffer for _, buffer in self.weights.buffers)
        tensors = [(it, it.detach().clone()) for it in [*self.modes.trained, *buffers]]
        groups = [(it, copy.copy(it)) for own in self.trainer.optimizers for it in own.param_groups]
        schedulers = [each.scheduler for each in self.trainer.lr_scheduler_configs]
        states = [copy.deepcopy(each.state_dict()) for each in schedulers]
        yield
        self.settle()
        for tensor, values in tensors:
            tensor.detach().copy_(values)
        for group, settings in groups:
            group.update(settings)
        for scheduler, state in zip(schedulers, states, strict=True):
            scheduler.load_state_dict(state)

    def saved_modules(self) -> set[str]:
        return {"", *self.metrics.metrics, *super().saved_modules()}

    def set_mode(self, is_training: bool) -> None:
        if is_training != self.is_training:
            super().set_mode(is_training)
            if is_training:
                self.modes.apply()
                self.hold_in_eval()

    def compile(self) -> None:
        vars(self.module)["log"] = torch.compiler.disable(self.log)
        self.steps = {phase: self.compiled(step) for phase, step in self.steps.items()}

    def log(
        self,
        name: str,
        value: Any,
        *_: Any,
        reduce_fx: Any = "mean",
        batch_size: Any = None,
        **__: Any,
    ) -> None:
        if reduce_fx not in ("mean", "avg", torch.mean) and not self.is_metric(value):
            advice = "log a torchmetrics object such as `SumMetric` or `MaxMetric`"
            raise Refused(
                "", f"`{name}` is logged with a `reduce_fx` other than the mean; {advice}"
            )
        if hasattr(value, "compute") and not self.is_metric(value):
            raise Refused("", f"the metric `{name}` must be an attribute of the module")
        self.logged[name] = value, batch_size

    def is_metric(self, value: Any) -> bool:
        return any(value is each for each in self.metrics.metrics.values())

    def forward(self, place: Place, samples: int, fields: dict[str, Any], collated: Any) -> Given:
        phase, epoch, step, number = place
        self.trainer.move_to(phase, epoch, step - (phase == "train"), is_dry_run=number == 0)
        batch: Any = fields
        if collated is None and fields.keys() <= {"input", "target"}:
            batch = [fields[name] for name in ["input", "target"] if name in fields]
        elif collated is not None:
            batch = batches.on_device(collated, fields, self.device)
        if self.stage == "predict" and not hooks.overrides(self.module, "predict_step"):
            return self.outputs(self.module(fields.get("input", batch)), samples), [], []
        if self.stage != "predict" and not hooks.overrides(self.module, hooks.STEPS[phase]):
            raise Refused("", f"it has no `{hooks.STEPS[phase]}`, which the {phase} phase needs")
        if number == 0 and self.stage != "predict":
            self.call_for_dry_run(
                ("epoch_start", None) if phase == "train" else ("phase_start", phase)
            )

        is_watched = number == 0 and phase != "train" and self.stage != "predict"
        versions = [version_of(it) for _, it in self.weights.buffers] if is_watched else None
        self.logged, sizes = {}, self.attributes.sizes()
        returned = self.steps[phase](*[batch, max(number - 1, 0)][: self.arguments[phase]])
        self.attributes.note_growth(sizes)
        if versions is not None:
            self.refuse_changed_buffers(phase, versions)
        if self.stage == "predict":
            return self.outputs(returned, samples), [], []

        records = []
        for name, (value, weight) in self.logged.items():
            if self.is_metric(value):
                self.logged_metrics[phase][name] = value
                # The dry run needs only the name. An epoch's value replaces those of its batches.
                value = 0 if number == 0 else value._forward_cache
            if name != "loss" and value is not None:
                weight = samples if weight is None else weight
                records.append((name, weighted(name, value, float(weight)), float(weight)))
        loss = self.loss_of(phase, returned)
        terms = []
        if loss is not None:
            terms.append(("loss", self.terms("loss", loss, samples, fields, collated)))
        outputs = self.outputs(returned, samples) if isinstance(returned, Mapping) else []
        return [each for each in outputs if each[0] != "loss"], terms, records

    def refuse_changed_buffers(self, phase: str, versions: list[int]) -> None:
        """An evaluation leaves the buffers as they were, so its end hook would read old values."""
        self.settle()
        pairs = zip(self.weights.buffers, versions, strict=True)
        changed = [name for (name, buffer), version in pairs if version_of(buffer) != version]
        ends = [it for it in hooks.HOOKS["phase_end", phase] if hooks.overrides(self.module, it)]
        if changed and ends:
            raise Refused(
                "",
                f"`{hooks.STEPS[phase]}` changes {listing(changed)}, which `{ends[0]}` wouldn't "
                "see, since evaluation changes no buffer; add up in a torchmetrics object instead",
            )

    def outputs(self, returned: Any, samples: int) -> list[tuple[str, Any]]:
        results = signature.results_of(returned)[0].items()
        kept = ((name, batches.as_field(value, samples)) for name, value in results)
        return [(name, value) for name, value in kept if value is not None]

    def loss_of(self, phase: str, returned: Any) -> Any:
        if phase != "train":
            logged = (self.logged[name][0] for name in LOSS_NAMES if name in self.logged)
            if (loss := next(logged, None)) is not None:
                loss = loss._forward_cache if self.is_metric(loss) else loss
                return None if loss is None else torch.as_tensor(loss, dtype=torch.float32)
        loss = returned.get("loss") if isinstance(returned, Mapping) else returned
        is_loss = phase == "train" or (isinstance(loss, torch.Tensor) and loss.dim() == 0)
        return loss if is_loss else None

    def on_event(self, call: Any) -> None:
        event = Event(call)
        if event.failure is not None:
            return
        kind, phase = event.kind(), event.phase
        is_epoch_over = event.step == event.epoch * self.context["steps_per_epoch"]
        seeding.follow_torch()
        self.state.line, self.logged = None, {}
        self.trainer.move_to(phase, event.epoch, event.step, is_dry_run=False)
        self.set_mode(self.trainer.training)
        if kind == "epoch_end":
            if is_epoch_over:
                self.step_schedulers(event)
        elif kind == "phase_end" and phase:
            # An epoch that a stop has cut short goes on when the run is resumed.
            self.end_phase(event, phase, resets=phase != "train" or is_epoch_over)
        elif kind == "run_start" and self.stage == "fit" and event.epoch > 0:
            # A resumed run goes on with what it had, whatever these hooks reset.
            with self.undone():
                self.call_hooks(event)
            self.restore()
            self.set_mode(True)
        elif phase or self.stage == "fit":
            self.call_hooks(event)
        if kind == "run_end":
            self.module.teardown(self.stage)
        if self.trainer.training:
            self.modes.note()
        if self.trainer.should_stop:
            self.trainer.should_stop = False
            event.stop()
        self.settle()

    def call_hooks(self, event: Event) -> list[Any]:
        """Records what they log, and gives the torchmetrics objects among that."""
        for name in hooks.HOOKS[event.kind(), event.phase]:
            getattr(self.module, name)()
        for name, (value, _) in self.logged.items():
            self.record(event, name, value)
        return [value for value, _ in self.logged.values() if self.is_metric(value)]

    def record(self, event: Event, name: str, value: Any) -> None:
        number = one_number(name, value.compute() if self.is_metric(value) else value)
        self.trainer.callback_metrics[name] = torch.tensor(number)
        event.record(name, number)

    def end_phase(self, event: Event, phase: str, resets: bool) -> None:
        metrics = {name: torch.tensor(value) for name, value in event.metrics.items()}
        self.trainer.callback_metrics.update(metrics)
        updated = {name: it for name, it in self.logged_metrics[phase].items() if it._update_count}
        for name, metric in updated.items():
            if name != "loss":
                self.record(event, name, metric)
        for metric in [*updated.values(), *self.call_hooks(event)]:
            if resets:
                metric.reset()

    def step_schedulers(self, event: Event) -> None:
        for each in (self.optimizer and self.optimizer.schedules) or []:
            if each.interval != "epoch" or event.epoch % each.frequency:
                continue
            if each.monitor is None:
                each.scheduler.step()
                continue
            names = [each.monitor, each.monitor.removesuffix("_epoch")]
            scores = (event.metric(f"{phase}.{it}") for phase in ["valid", "train"] for it in names)
            if (score := next((it for it in scores if it is not None), None)) is None:
                known = self.trainer.callback_metrics
                raise Refused("", f"for its scheduler, {unknown('metric', each.monitor, known)}")
            each.scheduler.step(score)


def weighted(name: str, value: Any, weight: float) -> Any:
    """A number on a GPU stays there, since reading it now would hold up the backward pass."""
    if isinstance(value, torch.Tensor) and value.is_cuda and value.numel() == 1:
        return value.detach().double().reshape(()) * weight
    return one_number(name, value) * weight


def one_number(name: str, value: Any) -> float:
    if isinstance(value, Mapping) or (isinstance(value, torch.Tensor) and value.numel() != 1):
        raise Refused("", f"`{name}` is logged as more than one number")
    return to_number(value)
