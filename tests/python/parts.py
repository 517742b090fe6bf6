"""Models, datasets, handlers, losses and optimizers, as users write them."""

import json
import os
import random

import numpy
import torch
from faults import strike
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Points:
    def __init__(self, count, first=0, noise=0.0):
        self.rows, self.noise = range(first, first + count), noise

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        strike("sample", row)
        point = torch.sin(torch.arange(1, 5) * (row + 1.0))
        draws = random.random() + numpy.random.rand() + torch.rand(())
        return point + self.noise * draws, row % 3


class Draws(Points):
    """Each sample tells what the three generators gave it, and which process read it."""

    def __getitem__(self, index):
        point, target = super().__getitem__(index)
        draws = [random.random(), numpy.random.rand(), torch.rand(()).item()]
        is_loader = os.getpid() != os.getpgrp()
        return dict(id=f"p{index}", input=point, target=target, draws=draws, is_loader=is_loader)


class Tokens(Points):
    """Up to five targets a sample, and none in the last two."""

    def __getitem__(self, index):
        length = index % 5 + 1 if index < len(self) - 2 else 0
        return [(index * 7 + at * at) % 6 for at in range(length + 1)]


def pad(items):
    ids = nn.utils.rnn.pad_sequence(list(map(torch.tensor, items)), True, -100)
    ids = functional.pad(ids, [0, 1], value=-100)
    labels = ids[:, 1:]
    return {"ids": ids[:, :-1].clamp(0), "labels": labels, "counted": labels >= 0, "scale": 2}


def random_part(part):
    return torch.utils.data.random_split(Draws(20), [14, 6])[part]


def in_groups(parameters, lr):
    groups = [{"params": parameters[:2], "lr": lr / 10}, {"params": parameters[2:]}]
    optimizer = torch.optim.SGD(groups, lr)
    optimizer.param_groups[0]["kind"] = torch.bfloat16
    return optimizer


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield torch.zeros(4), 0


class Net(nn.Module):
    def __init__(self, width=5, dropout=0.0, norm=False, frozen=False):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(4, width).requires_grad_(not frozen)
        self.norm = nn.BatchNorm1d(width) if norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.last = nn.Linear(width, 3)

    def forward(self, points):
        if self.training:
            strike("forward")
        hidden = Doubled.apply(self.norm(self.first(points)).tanh())
        return self.last(self.dropout(hidden))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values * 2

    @staticmethod
    def backward(context, gradient):
        strike("backward")
        return gradient * 2


class Noisy(Net):
    """It has every kind of state, and draws from every generator."""

    def __init__(self):
        super().__init__(dropout=0.2, norm=True)
        self.register_buffer("level", torch.zeros(()))
        self.scale = nn.Parameter(torch.ones(3), requires_grad=False)
        self.calls = 0

    def forward(self, points):
        if self.training:
            self.calls += 1
            self.level = self.level * 0.5 + (random.random() + numpy.random.rand()) / self.calls
        return super().forward(points + self.level) * self.scale

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


class Drifting(Net):
    """It changes a trained parameter by its own samples, as `Embedding(max_norm=...)` does."""

    def forward(self, points):
        self.last.bias.data += points.mean() / 100
        return super().forward(points)


class Checkpointed(Net):
    """With reentrant checkpointing around its first block, which plain autograd would miss."""

    def __init__(self, own_function=False):
        super().__init__()
        self.own_function = own_function

    def forward(self, points):
        points = points.clone().requires_grad_()
        if self.own_function:
            return self.last(Reentrant.apply(self.first, points))
        return self.last(checkpoint(self.first, points, use_reentrant=True).tanh())


class Reentrant(torch.autograd.Function):
    @staticmethod
    def forward(context, block, values):
        context.block, context.values = block, values
        return block(values)

    @staticmethod
    def backward(context, gradient):
        values = context.values.detach().requires_grad_()
        with torch.enable_grad():
            context.block(values).backward(gradient)
        return None, values.grad


class LanguageModel(nn.Module):
    """With tied weights, a buffer that it replaces, and its own mean loss."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, ids, scale, labels=None):
        self.steps = self.steps + self.training
        logits = self.head(self.embedding(ids).tanh() * scale)
        loss = functional.cross_entropy(logits.transpose(1, 2), labels)
        return {"loss": loss, "logits": logits, "cache": object()}


class Taught(Net):
    """A frozen teacher follows the student, through `.data`, which libtorch doesn't count."""

    def __init__(self):
        super().__init__()
        self.teacher = nn.Linear(4, 5).requires_grad_(False)

    def forward(self, points):
        if self.training:
            self.teacher.weight.data.lerp_(self.first.weight.data, 0.5)
            strike("taught")
        return self.last(self.first(points) + self.teacher(points))


class Counting(Net):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("cache", torch.zeros(()), persistent=False)

    def forward(self, points):
        self.calls += 1
        self.cache += 1
        print("a line from", "forward")
        return super().forward(points)


def lazy():
    return nn.LazyLinear(3)


def typed(rate, count):
    assert (type(rate), type(count)) == (float, int)
    return Net()


class Witness:
    """Writes what it hears, and counts its steps as its state."""

    def __init__(self):
        self.steps = []

    def note(self, event, **more):
        if event.is_leader():
            with open("heard.jsonl", "a") as file:
                place = {"kind": event.kind(), "step": event.step, "steps": len(self.steps)}
                print(json.dumps({**place, **more}), file=file)

    def on_step_end(self, event):
        strike("handler", event.step)
        self.steps.append(torch.tensor(event.step))
        event.record("heard", len(self.steps))

    def on_exception(self, event):
        self.note(event, failure=event.failure, checkpoint=event.checkpoint.name)

    def on_run_end(self, event):
        self.note(event)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class Gatherer:
    def setup(self, setup):
        setup.gather("train", ["draws", "is_loader"])
        self.path = setup.run_dir / "draws.jsonl"

    def on_outputs_gathered(self, event):
        ids = [id for block in event.gathered() for id in block["id"]]
        draws = dict(zip(ids, event.gathered_tensor("draws").tolist(), strict=True))
        in_loaders = event.gathered_tensor("is_loader").unique().tolist()
        with self.path.open("a") as file:
            print(json.dumps([draws, in_loaders]), file=file)


class Steering:
    """Halves the gradients, lowers the rate after step 2, and stops after step 4."""

    def setup(self, setup):
        setup.subscribe("step_end", every=2)
        setup.declare_metric("valid.size", "min")

    def on_gradients_ready(self, event):
        for gradient in event.gradients().values():
            gradient.mul_(0.5)

    def on_step_end(self, event):
        self.kept = event
        event.set_learning_rate("sgd", event.learning_rate("sgd") / 10)
        if event.step == 4:
            event.stop()

    def on_batch_end(self, event):
        right = event.output().argmax(1) == event.field("target")
        event.record_sum("right", right.sum(), len(event.sample_ids()))

    def on_phase_end(self, event):
        event.record("size", event.parameters()["last.weight"].norm())

    def on_run_end(self, event):
        try:
            self.kept.stop()
        except RuntimeError as error:
            print("refused:", error)


class Misspelt:
    def on_steps_end(self, event):
        pass


class Rescaled(nn.Module):
    """A loss that grows with each batch that it has trained on."""

    def __init__(self):
        super().__init__()
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, output, target):
        self.batches += self.training
        strike("loss")
        return functional.cross_entropy(output, target, reduction="none") * (1 + self.batches / 10)


def squared(output, target, power):
    return (output - functional.one_hot(target, 3)).abs() ** power


class Replacing(torch.optim.Optimizer):
    """It replaces its state's tensors and its parameters' memory, and fails half-way."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self, closure=None):
        for index, parameter in enumerate(self.param_groups[0]["params"]):
            state = self.state[parameter]
            state["count"] = state.get("count", 0) + 1
            state["sum"] = state.get("sum", 0) + parameter.grad
            parameter.data = parameter.data - self.defaults["lr"] * state["sum"] / state["count"]
            if index == 1:
                strike("update")
