"""Writes `fixtures/`: exported modules, and what plain PyTorch loops make of them on the digits.

Run it from anywhere, with torch and safetensors installed. Given a folder, it writes there only
the weights trained in bf16, which differ between processors and so can't be kept.
"""

import csv
import io
import json
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file, save_model
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

HERE = Path(__file__).parent
FIXTURES = Path(sys.argv[1]) if sys.argv[1:] else HERE / "fixtures"
BATCH = 32


def digits(split, limit):
    with open(HERE / f"../../../examples/digits/{split}.csv") as file:
        rows = list(csv.reader(file))[1 : limit + 1]
    table = torch.tensor([[float(cell) for cell in row[1:]] for row in rows])
    return table[:, :-1], table[:, -1].long()


TRAIN, TEST = digits("train", 111), digits("test", 32)


class Net(nn.Module):
    """Batch norm, a parameter that is frozen in Python, and a buffer that `forward` replaces."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(1, 2, 3, bias=False),
            nn.BatchNorm2d(2),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(72, 8, bias=False),
            nn.BatchNorm1d(8),
        )
        self.head = nn.Linear(8, 10)
        self.head.bias.requires_grad_(False)
        self.register_buffer("warmth", torch.ones(8))

    def forward(self, x):
        features = self.backbone(x.view(-1, 1, 8, 8)) * self.warmth
        if self.training:
            self.warmth = self.warmth * 1.25
        return self.head(features)


class Tied(nn.Module):
    """One matrix under two names, an LSTM, several arguments, and a loss of its own."""

    def __init__(self):
        super().__init__()
        self.rows = nn.LSTM(8, 6, batch_first=True)
        self.labels = nn.Embedding(10, 6)
        self.head = nn.Linear(6, 10)
        self.head.weight = self.labels.weight

    def forward(self, pixels, label, scale: float = 16.0):
        code = self.rows(pixels.view(-1, 8, 8) / scale)[0][:, -1]
        return {"logits": self.head(code), "pull": (code - self.labels(label)).square().sum(1)}


class Dropping(nn.Module):
    """Returns a tuple, and has element-wise runs for a graph optimiser to fuse."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        code = self.body(x)
        code = code * torch.sigmoid(code * 1.7) + code.tanh() * 0.1
        return code, self.head(code), 3


class Heads(NamedTuple):
    logits: Tensor
    auxiliary: Tensor | None


class Counting(nn.Module):
    """Returns a named tuple, and does two things that TorchScript can't do rightly."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 10)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        with torch.autocast("cpu", enabled=False):
            logits = self.head(x)
        return Heads(logits, x if self.training else None)


def seeded(network):
    torch.manual_seed(0)
    return network()


class Identity(nn.Module):
    """Its input is its logits, so that tests can work out their numbers by hand."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * self.scale


class Negation(Identity):
    def forward(self, x):
        return -x * self.scale


class Squeezing(Identity):
    def forward(self, x):
        return (x * self.scale).squeeze()


class Auxiliary(Identity):
    def forward(self, x) -> dict[str, Tensor]:
        if self.training:
            return {"side": -x * self.scale, "logits": x * self.scale}
        return {"logits": x * self.scale}


def write_archive(name, save):
    """An archive names the folders of its Python sources. This blanks them, keeping lengths."""
    saved = io.BytesIO()
    save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(FIXTURES / name, "w") as target:
        for record in source.namelist():
            content = source.read(record)
            for folder in (str(HERE).encode(), sys.prefix.encode()):
                content = content.replace(folder, b"." * len(folder))
            target.writestr(zipfile.ZipInfo(record), content, zipfile.ZIP_DEFLATED)


def write_module(name, module):
    write_archive(name, lambda file: torch.jit.save(module, file))


def train(name, model, optimizer, loss):
    """One epoch, in the modes that the model is in. Gives the test loss."""
    for x, y in zip(TRAIN[0].split(BATCH), TRAIN[1].split(BATCH), strict=True):
        optimizer.zero_grad()
        loss(model, x, y).backward()
        optimizer.step()
    weights = {key: value.clone() for key, value in model.state_dict().items()}
    save_file(weights, FIXTURES / f"{name}.safetensors")
    return loss(model.eval(), *TEST).item()


def plain_loss(model, x, y):
    return cross_entropy(model(x), y)


def bf16_loss(model, x, y):
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(x)
    return cross_entropy(logits.float(), y)


def tied_loss(model, x, y):
    outputs = model(x, y)
    return cross_entropy(outputs["logits"], y) + outputs["pull"].mean()


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


model = seeded(Net)
if sys.argv[1:]:
    torch.set_num_threads(1)
    train("net-bf16", model, sgd(model.parameters()), bf16_loss)
    sys.exit()
losses = {"net-trained": train("net-trained", model, sgd(model.parameters()), plain_loss)}
model = seeded(Net)
model.backbone.eval()
losses["net-head"] = train("net-head", model, sgd(model.head.parameters()), plain_loss)
model = seeded(Tied)
losses["tied-trained"] = train("tied-trained", model, sgd(model.parameters()), tied_loss)
# As the hub keeps a model: in half precision, with each tied tensor under one of its names.
save_model(model.half(), FIXTURES / "tied-half.safetensors")
losses["tied-half"] = tied_loss(model.float(), *TEST).item()
(FIXTURES / "test-losses.json").write_text(json.dumps(losses, indent=2) + "\n")

# In eval mode, as modules often are when they are exported.
for network in (Net, Tied, Dropping, Counting, Identity, Negation, Squeezing, Auxiliary):
    write_module(f"{network.__name__.lower()}.pt", torch.jit.script(seeded(network).eval()))
linear, sample = nn.Linear(64, 10), (TEST[0][:2].clone(),)
write_module("traced.pt", torch.jit.trace(linear, sample))
write_archive("state-dict.pt", lambda file: torch.save(linear.state_dict(), file))
exported = torch.export.export(linear, sample)
write_archive("exported.pt2", lambda file: torch.export.save(exported, file))
