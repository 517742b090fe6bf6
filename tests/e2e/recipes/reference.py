"""Writes data.json and expected.json: the recipes of experiments/ as plain PyTorch loops.

Needs torch, scikit-learn, SciPy and MONAI. Run it from anywhere.
"""

import itertools
import json
from pathlib import Path

import monai
import torch
import torch.nn.functional as F
from sklearn import metrics as sk
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

HERE = Path(__file__).parent
SAMPLES, TRAIN = 34, 23


def make_data():
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 4).round(decimals=2)
    tokens = torch.randint(4, (SAMPLES, 5))
    tokens[torch.arange(5) > torch.randint(5, (SAMPLES, 1))] = -100
    return {
        "input": inputs,
        "target": (inputs[:, :3] + torch.randn(SAMPLES, 3)).argmax(1),
        "value": (inputs[:, :2] + torch.randn(SAMPLES, 2) * 0.3).round(decimals=2),
        "flags": (inputs[:, 2:] + torch.randn(SAMPLES, 2) > 0).float(),
        "shares": inputs[:, :3].softmax(1).round(decimals=2),
        "mask": torch.randint(2, (SAMPLES, 4, 4)),
        "tokens": tokens,
    }


DATA = make_data()


def rows(start, end):
    return {name: field[start:end] for name, field in DATA.items()}


def batches(size):
    return [rows(start, min(start + size, TRAIN)) for start in range(0, TRAIN, size)]


VALID = rows(TRAIN, SAMPLES)


class Toy(nn.Module):
    def __init__(self, **heads):
        super().__init__()
        self.heads = heads
        self.add_linear("trunk", 4, 5)
        for name, shape in heads.items():
            self.add_linear(name, 5, torch.Size(shape).numel())

    def add_linear(self, name, inputs, outputs):
        self.add_module(name, layer := nn.Linear(inputs, outputs))
        for tensor in layer.parameters():
            places = torch.arange(tensor.numel(), dtype=torch.double)
            tensor.data.copy_(((places**2 * 0.7 + sum(name.encode())).sin() * 0.5).view_as(tensor))

    def of(self, *layers):
        return [each for name in layers for each in self.get_submodule(name).parameters()]

    def forward(self, batch):
        features = self.trunk(batch["input"]).tanh()
        return {
            name: self.get_submodule(name)(features).view(-1, *shape)
            for name, shape in self.heads.items()
        }


def weights(model):
    return {name: tensor.flatten().clone() for name, tensor in model.state_dict().items()}


def rate(optimizer):
    return optimizer.param_groups[0]["lr"]


def norm(parameters):
    return nn.utils.get_total_norm([each.grad for each in parameters])


def classic():
    model, steps, valid = Toy(output=[3]), [], []
    criterion = nn.CrossEntropyLoss(torch.tensor([0.5, 2.0, 1.0]), label_smoothing=0.1)
    optimizer = optim.AdamW(model.parameters(), weight_decay=0.1)
    scheduler = schedulers.OneCycleLR(optimizer, max_lr=0.05, total_steps=12)
    for _ in range(4):
        for batch in batches(10):
            optimizer.zero_grad()
            loss = criterion(model(batch)["output"], batch["target"])
            loss.backward()
            norms = {f"grad_norm.{name}": norm([each]) for name, each in model.named_parameters()}
            total = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            steps.append({"loss": loss, "lr": rate(optimizer), "grad_norm": total, **norms})
            optimizer.step()
            scheduler.step()
        valid.append({"loss": criterion(model(VALID)["output"], VALID["target"])})
    assert {bool(step["grad_norm"] > 0.5) for step in steps} == {True, False}
    return {"weights": weights(model), "steps": steps, "valid": valid}


def longer_cycle():
    optimizer = optim.AdamW([torch.zeros(1)])
    scheduler, rates = schedulers.OneCycleLR(optimizer, max_lr=0.05, total_steps=18), []
    for _ in range(18):
        rates.append(rate(optimizer))
        optimizer.step()
        scheduler.step()
    return rates


def stages():
    model, steps, valid = Toy(**{"class": [3], "value": [2]}), [], []
    sgd = optim.SGD(model.of("trunk", "class"), lr=0.2, momentum=0.9)
    adam = optim.Adam(model.of("trunk", "value"), lr=0.05)
    scheduler = schedulers.ExponentialLR(adam, gamma=0.9)

    def losses(batch):
        outputs = model(batch)
        return {
            "cross_entropy": F.cross_entropy(outputs["class"], batch["target"]),
            "mse": F.mse_loss(outputs["value"], batch["value"]),
        }

    def train(batch, stage, name, scale, optimizer):
        model.zero_grad()
        loss, own = losses(batch)[name], optimizer.param_groups[0]["params"]
        (loss * scale).backward()
        label = type(optimizer).__name__.lower()
        logged = {name: loss, f"grad_norm.{stage}": norm(own), f"lr.{label}": rate(optimizer)}
        nn.utils.clip_grad_value_(own, 0.1)
        optimizer.step()
        return logged

    for _ in range(3):
        for batch in batches(8):
            steps.append(train(batch, "first", "cross_entropy", 1.0, sgd))
            if len(steps) in (3, 5, 7, 9):
                steps[-1] |= train(batch, "second", "mse", 0.5, adam)
            scheduler.step()
        scores = losses(VALID)
        valid.append(scores | {"loss": scores["cross_entropy"] + 0.5 * scores["mse"]})
    return {"weights": weights(model), "steps": steps, "valid": valid}


def averaged():
    model, steps, valid, tests = Toy(output=[3]), [], [], []
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.6))
    optimizer = optim.SGD(model.parameters(), lr=1.0, momentum=0.9)
    scheduler = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, threshold=0.05)

    def loss_of(model, batch):
        return F.cross_entropy(model(batch)["output"], batch["target"])

    for _ in range(8):
        for batch in batches(8):
            optimizer.zero_grad()
            (loss := loss_of(model, batch)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 2.0, norm_type=1)
            steps.append({"loss": loss, "lr": rate(optimizer)})
            optimizer.step()
            average.update_parameters(model)
        valid.append({"loss": loss_of(average, VALID).item()})
        tests.append(loss_of(average, rows(0, 7)))
        scheduler.step(valid[-1]["loss"])
    best = min(range(8), key=lambda epoch: valid[epoch]["loss"])
    assert best < 7 and rate(optimizer) < 0.5
    logs = {"steps": steps, "valid": valid, "test": {"best": tests[best], "last": tests[-1]}}
    return {"weights": weights(model), "averaged": weights(average.module), **logs}


def plain(dtype):
    model, steps = Toy(output=[3]), []
    optimizer = optim.SGD(model.parameters(), lr=0.05)
    scaler = torch.GradScaler("cpu", enabled=dtype == torch.float16)
    for batch in batches(8) * 3:
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            loss = F.cross_entropy(model(batch)["output"], batch["target"])
        scale = {"loss_scale": scaler.get_scale()} if scaler.is_enabled() else {}
        steps.append({"cross_entropy": loss, **scale})
        scaler.scale(loss * 8).backward()
        scaler.step(optimizer)
        scaler.update()
    assert not scaler.is_enabled() or scaler.get_scale() < 65536
    return {"weights": weights(model), "steps": steps}


class History(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            seen = self.state[parameter].setdefault("seen", [])
            seen.append(parameter.grad.clone())
            parameter -= rate(self) * sum(seen[-3:]) / 3


def metric_learning(points, labels):
    same = labels[:, None] == labels
    pairs = list(itertools.permutations(range(len(labels)), 2))
    triplets = [(a, p, n) for a, p in pairs if same[a, p] for n in (~same[a]).nonzero()]
    first, second = torch.tensor(pairs).T
    distances = F.pairwise_distance(points[first], points[second])
    return {
        "triplet_margin": F.triplet_margin_loss(*points[torch.tensor(triplets).T]),
        "contrastive": distances.where(same[first, second], (1 - distances).relu()).mean(),
    }


def all_losses(out, batch):
    value, flags, mask = batch["value"], batch["flags"], batch["mask"][:, None]
    losses = {
        "cross_entropy": F.cross_entropy(out["class"], batch["target"]),
        "nll": F.nll_loss(out["tokens"].log_softmax(1), batch["tokens"]),
        "bce": F.binary_cross_entropy(out["flags"].sigmoid(), flags),
        "bce_with_logits": F.binary_cross_entropy_with_logits(
            out["labels"], flags, pos_weight=torch.tensor([2.0, 0.5])
        ),
        "mse": F.mse_loss(out["value"], value),
        "l1": F.l1_loss(out["absolute"], value),
        "smooth_l1": F.smooth_l1_loss(out["smooth"], value, beta=0.5),
        "huber": F.huber_loss(out["smooth"], value, delta=0.3),
        "kl_div": F.kl_div(out["shares"].log_softmax(1), batch["shares"], reduction="batchmean"),
        "dice": monai.losses.DiceLoss(softmax=True, to_onehot_y=True)(out["mask"], mask),
        "focal": monai.losses.FocalLoss(gamma=1.5, to_onehot_y=True)(out["focus"], mask),
        "size": out["value"].double().square().mean(),
        **metric_learning(out["embedding"], batch["target"]),
    }
    scales = {"mse": 0.5, "contrastive": 0.3, "size": 0.1}
    return losses | {"loss": sum(scales.get(name, 1) * loss for name, loss in losses.items())}


def all_metrics(out, batch):
    target, chosen, shares = batch["target"], out["class"].argmax(1), out["class"].softmax(1)
    flags, values = batch["flags"], (batch["value"], out["value"])
    masks = [F.one_hot(each, 2).movedim(-1, 1) for each in (out["mask"].argmax(1), batch["mask"])]
    return {
        "accuracy": sk.accuracy_score(target, chosen),
        "top2": sk.top_k_accuracy_score(target, shares, k=2),
        "precision": sk.precision_score(target, chosen, average="weighted", zero_division=0),
        "recall": sk.recall_score(target, chosen, average="macro"),
        "f1": sk.f1_score(flags, out["labels"] > 0, average="micro"),
        "confusion_matrix": sk.confusion_matrix(target, chosen),
        "auroc": sk.roc_auc_score(target, shares, multi_class="ovr"),
        "average_precision": sk.average_precision_score(flags, out["labels"]),
        "mae": sk.mean_absolute_error(*values),
        "squared_error": sk.mean_squared_error(*values),
        "rmse": F.mse_loss(*values).sqrt(),
        "r2": sk.r2_score(*values),
        "perplexity": F.cross_entropy(out["tokens"], batch["tokens"]).exp(),
        "overlap": monai.metrics.compute_dice(*masks).mean(),
        "iou": monai.metrics.compute_iou(*masks).mean(),
        "hausdorff": monai.metrics.compute_hausdorff_distance(*masks, spacing=[1.0, 2.0]).mean(),
    }


def catalogue():
    model = Toy(
        **dict.fromkeys(["absolute", "flags", "labels", "smooth", "value"], (2,)),
        **dict.fromkeys(["class", "embedding", "shares"], (3,)),
        **dict.fromkeys(["focus", "mask"], (2, 4, 4)),
        tokens=(4, 5),
    )
    of = model.of
    by_step = [
        schedulers.CyclicLR(
            optim.SGD(of("embedding"), lr=0.1, momentum=0.9, nesterov=True), 0.01, 0.1, 4
        ),
        schedulers.OneCycleLR(optim.Adam(of("class"), amsgrad=True), 0.1, total_steps=12),
        schedulers.CosineAnnealingWarmRestarts(optim.Adamax(of("flags"), lr=0.05), 3, 2),
        schedulers.LinearLR(History(of("trunk"), lr=0.1), 1 / 4, total_iters=3),
    ]
    adagrad = optim.Adagrad(of("mask"), lr=0.05, initial_accumulator_value=1e-4)
    by_epoch = [
        schedulers.CosineAnnealingLR(optim.AdamW(of("tokens"), lr=0.05), T_max=4),
        schedulers.StepLR(optim.NAdam(of("labels"), lr=0.05), 2, gamma=0.5),
        schedulers.MultiStepLR(optim.RAdam(of("smooth"), lr=0.05), [1, 3], gamma=0.5),
        schedulers.ExponentialLR(optim.RMSprop(of("shares"), momentum=0.5, centered=True), 0.8),
        schedulers.LinearLR(adagrad, start_factor=0.25, total_iters=4),
        schedulers.PolynomialLR(optim.Adadelta(of("focus")), total_iters=4, power=2),
        schedulers.ConstantLR(optim.Rprop(of("value")), factor=0.5, total_iters=2),
    ]
    plateau = schedulers.ReduceLROnPlateau(
        optim.ASGD(of("absolute"), lr=0.05, t0=3), factor=0.5, patience=0, threshold=0.5
    )
    optimizers = [each.optimizer for each in [*by_step, *by_epoch, plateau]]
    steps, train, valid = [], [], []
    for _ in range(4):
        seen = []
        for batch in batches(8):
            model.zero_grad()
            seen.append(outputs := model(batch))
            (loss := all_losses(outputs, batch)["loss"]).backward()
            rates = {f"lr.{type(each).__name__.lower()}": rate(each) for each in optimizers}
            steps.append({"loss": loss, **rates})
            for each in optimizers + by_step:
                each.step()
        with torch.no_grad():
            outputs = {name: torch.cat([each[name] for each in seen]) for name in model.heads}
            train.append(all_metrics(outputs, rows(0, TRAIN)))
            del train[-1]["hausdorff"]
            valid.append(all_losses(model(VALID), VALID) | all_metrics(model(VALID), VALID))
        for each in by_epoch:
            each.step()
        plateau.step(valid[-1]["loss"])
    return {"weights": weights(model), "steps": steps, "train": train, "valid": valid}


def write(name, entries):
    text = json.dumps(entries, default=lambda array: array.tolist())
    short = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.7g}"))
    lines = [f'"{key}":{json.dumps(value, separators=",:")}' for key, value in short.items()]
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


recipes = {each.__name__: each() for each in (classic, longer_cycle, stages, averaged, catalogue)}
write("expected.json", recipes | {"bf16": plain(torch.bfloat16), "fp16": plain(torch.float16)})
fields = {name: name if name in ("input", "target") else f"true_{name}" for name in DATA}
write("data.json", {fields[name]: field for name, field in DATA.items()})
