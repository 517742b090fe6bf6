"""Writes PyTorch's results for the tests beside this file: `python reference.py`."""

import json
import math
import warnings
from pathlib import Path

import torch
from torch import optim
from torch.optim import lr_scheduler as lrs

torch.set_default_dtype(torch.float64)
warnings.filterwarnings("ignore", message=".*lr_scheduler.step.*")

OPTIMIZERS = {name.lower(): getattr(optim, name) for name in optim.__all__}
SHARED = {"lr": 0.05, "weight_decay": 0.1}
MOMENTS = {**SHARED, "betas": [0.8, 0.9], "eps": 1e-3}
DECOUPLED = {**MOMENTS, "decoupled_weight_decay": True}
# Each is also run with its defaults, and its first entry with `maximize` and with a schedule.
OPTIONS = {
    "sgd": [
        {**SHARED, "momentum": 0.9, "dampening": 0.3},
        {**SHARED, "momentum": 0.9, "nesterov": True},
        SHARED,
    ],
    "adam": [MOMENTS, {**MOMENTS, "amsgrad": True}, DECOUPLED],
    "adamw": [MOMENTS, {**MOMENTS, "amsgrad": True}],
    "rmsprop": [
        {**SHARED, "alpha": 0.9, "eps": 1e-3},
        {**SHARED, "momentum": 0.8},
        {**SHARED, "centered": True},
        {**SHARED, "centered": True, "momentum": 0.8},
    ],
    "adagrad": [{**SHARED, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 1e-3}],
    "adadelta": [{**SHARED, "rho": 0.7, "eps": 1e-2}],
    "adamax": [MOMENTS],
    "nadam": [{**MOMENTS, "momentum_decay": 0.1}, DECOUPLED],
    "radam": [MOMENTS, DECOUPLED],
    "asgd": [{**SHARED, "lambd": 0.1, "alpha": 0.5, "t0": 5.0}],
    "rprop": [{"lr": 0.05, "etas": [0.3, 1.5], "step_sizes": [0.01, 0.08]}],
}
SHAPES = {"weight": [2, 3, 2, 3], "twin": [3], "late": [5]}


def wave(shape, phase):
    return torch.sin(torch.arange(math.prod(shape)) * 0.7 + phase).reshape(shape)


def fingerprint(tensor):
    """One number that depends on every element and on its place."""
    return (tensor * (wave(tensor.shape, 1.0) + 2)).mean().item()


def optimizer_case(kind, options, scheduled=False):
    parameters = {name: wave(shape, 0.5).requires_grad_() for name, shape in SHAPES.items()}
    optimizer = OPTIMIZERS[kind](parameters.values(), **options)
    group = optimizer.param_groups[0]
    path = []
    for step in range(20):
        if scheduled:
            group["lr"] = 0.02 + 0.003 * step
            if "betas" in group:
                group["betas"] = (0.95 - 0.01 * step, group["betas"][1])
            elif "momentum" in group:
                group["momentum"] = 0.95 - 0.01 * step
        for name, parameter in parameters.items():
            skipped = name == "late" and (step < 4 or step % 5 == 2)
            parameter.grad = None if skipped else wave(parameter.shape, 0.9 * step + 0.2)
        optimizer.step()
        path.append(sum(fingerprint(parameter) for parameter in parameters.values()))
    state = {
        f"{name}.{key}": fingerprint(value)
        for name in ["weight", "late"]
        for key, value in optimizer.state[parameters[name]].items()
    }
    return {"kind": {kind: options}, "scheduled": scheduled, "path": path, "state": state}


def optimizer_cases():
    for kind, variants in OPTIONS.items():
        for options in [{}, *variants, {**variants[0], "maximize": True}]:
            yield optimizer_case(kind, options)
        yield optimizer_case(kind, variants[0], scheduled=True)
    yield optimizer_case("sgd", {}, scheduled=True)


# Every schedule runs for 6 epochs of 4 steps, from a rate of 0.1.
STEPS, PER_EPOCH = 24, 4
CYCLE = {"base_lr": 0.01, "max_lr": 0.2}
# type: PyTorch's class, the length that defaults to the run's, and the arguments to try.
SCHEDULERS = {
    "step": (lrs.StepLR, None, [{"step_size": 2}, {"step_size": 5, "gamma": 0.5}]),
    "multi_step": (
        lrs.MultiStepLR,
        None,
        [{"milestones": [2, 4]}, {"milestones": [9, 0, 3, 3], "gamma": 0.5}],
    ),
    "exponential": (lrs.ExponentialLR, None, [{"gamma": 0.9}]),
    "linear": (
        lrs.LinearLR,
        "total_iters",
        [{}, {"start_factor": 1.0, "end_factor": 0.1, "total_iters": 9}],
    ),
    "constant": (lrs.ConstantLR, "total_iters", [{"total_iters": 3}, {"factor": 0.5}]),
    "polynomial": (lrs.PolynomialLR, "total_iters", [{}, {"total_iters": 9, "power": 2.5}]),
    "cosine_annealing": (lrs.CosineAnnealingLR, "T_max", [{}, {"T_max": 7, "eta_min": 0.01}]),
    "cosine_annealing_warm_restarts": (
        lrs.CosineAnnealingWarmRestarts,
        "T_0",
        [{"T_0": 4}, {"T_0": 2, "T_mult": 3, "eta_min": 0.01}, {}],
    ),
    "cyclic": (
        lrs.CyclicLR,
        None,
        [
            {**CYCLE, "step_size_up": 3},
            CYCLE,
            {**CYCLE, "step_size_up": 2, "step_size_down": 5, "mode": "triangular2"},
            {**CYCLE, "step_size_up": 3, "step_size_down": 0, "cycle_momentum": False},
            {**CYCLE, "step_size_up": 4, "mode": "exp_range", "gamma": 0.9, "base_momentum": 0.5},
        ],
    ),
    "one_cycle": (
        lrs.OneCycleLR,
        "total_steps",
        [
            {"max_lr": 0.5},
            {"max_lr": 0.5, "three_phase": True, "div_factor": 4.0, "final_div_factor": 9.0},
            {"max_lr": 0.5, "anneal_strategy": "linear", "total_steps": 30, "max_momentum": 0.99},
            {"max_lr": 0.5, "epochs": 9, "steps_per_epoch": 3, "cycle_momentum": False},
            {"max_lr": 0.5, "pct_start": 0.0},
            {"max_lr": 0.5, "pct_start": 1.0},
        ],
    ),
}


def sgd():
    return optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)


def schedule_case(kind, options, interval, warmup=0):
    scheduler_class, length, _ = SCHEDULERS[kind]
    every = 1 if interval == "step" else PER_EPOCH
    fitted = {length: (STEPS - warmup) // every} if length and "epochs" not in options else {}
    optimizer = sgd()
    scheduler = scheduler_class(optimizer, **{**fitted, **options})
    group = optimizer.param_groups[0]

    # PyTorch's SequentialLR mixes up the base rates of schedulers that set their own, so the
    # warm-up runs on an optimizer of its own, towards the schedule's first rate.
    rates = []
    if warmup:
        early = sgd()
        early.param_groups[0]["lr"] = group["lr"]
        rise = lrs.LinearLR(early, start_factor=1 / warmup, total_iters=warmup - 1)
        for _ in range(warmup):
            rates.append(rise.get_last_lr()[0])
            rise.step()
    momenta = [group["momentum"]] * warmup
    for step in range(1, STEPS - warmup + 1):
        rates.append(group["lr"])
        momenta.append(group["momentum"])
        if step % every == 0 and step < STEPS - warmup:
            scheduler.step()
    return {
        "kind": {kind: options},
        "pacing": {"interval": interval, "warmup": warmup},
        "lr": rates,
        "momentum": momenta if any(momenta) else None,
    }


def schedule_cases():
    for kind, (_, _, variants) in SCHEDULERS.items():
        for options in variants:
            yield schedule_case(kind, options, "step")
        yield schedule_case(kind, variants[0], "epoch")
        yield schedule_case(kind, variants[0], "step", warmup=5)
    yield schedule_case("cosine_annealing", {}, "epoch", warmup=8)


def plateau_cases():
    values = [math.nan, 5, 4, 3.9999, 3.9, 3.95, math.nan, 4.2, 4.4, 3.5, 3.4, 4.41, *[3.45] * 14]
    for options, sign in [
        ({}, 1),
        ({"patience": 0}, 1),
        ({"patience": 1, "factor": 0.5, "cooldown": 2}, 1),
        ({"patience": 1, "threshold": 0.05, "min_lr": 0.003}, 1),
        ({"patience": 1, "threshold": 0.05}, -1),
        ({"patience": 1, "threshold": 0.15, "threshold_mode": "abs", "eps": 1e-3}, 1),
        ({"patience": 2, "mode": "max", "factor": 0.5}, 1),
        ({"patience": 2, "mode": "max", "threshold": 0.3, "threshold_mode": "abs"}, -1),
        ({"patience": 0, "min_lr": 0.5}, 1),
    ]:
        scheduler = lrs.ReduceLROnPlateau(sgd(), **options)
        rates = []
        for value in values:
            scheduler.step(sign * value)
            rates.append(scheduler.get_last_lr()[0])
        seen = [None if math.isnan(value) else sign * value for value in values]
        yield {"kind": {"reduce_on_plateau": options}, "values": seen, "lr": rates}


def write(name, cases):
    def shortened(text):
        return float(f"{float(text):.13g}")

    rounded = (json.loads(json.dumps(case), parse_float=shortened) for case in cases)
    lines = (json.dumps(case, separators=(",", ":"), allow_nan=False) + "\n" for case in rounded)
    (Path(__file__).parent / f"{name}.jsonl").write_text("".join(lines))


write("optimizers", optimizer_cases())
write("schedules", schedule_cases())
write("plateau", plateau_cases())
