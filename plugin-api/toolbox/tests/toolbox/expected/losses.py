"""Losses and their gradients, from PyTorch and MONAI."""

import itertools
import math

import torch
import torch.nn.functional as F
from common import normal, write
from monai.losses import DiceLoss, FocalLoss

torch.manual_seed(0)
T = {
    "logits": normal(5, 3, scale=2),
    "classes": torch.tensor([2, 0, 1, 1, 2]),
    "some_ignored": torch.tensor([-100, 0, 1, -100, 2]),
    "soft": torch.tensor([[0.2, 0.5, 0.3], [1, 0, 0], [0, 0.5, 0.5], [0.1, 0.1, 0.8], [0, 0, 1]]),
    "labels": torch.randint(2, (5, 3)).float(),
    "values": normal(5, 3),
    "probabilities": torch.rand(5, 3).round(decimals=2),
    "saturated": torch.tensor([0.0, 1.0, 0.0, 1.0, 0.5]),
    "logit": normal(5),
    "label": torch.tensor([0.0, 1.0, 1.0, 0.0, 1.0]),
    "tokens": normal(3, 4, 3),
    "token_classes": torch.tensor([[1, -100, -100, -100], [0, 2, 2, 1], [2, 1, -100, -100]]),
    "image": normal(3, 3, 2, 2),
    "image_classes": torch.randint(3, (3, 1, 2, 2)),
    "image_labels": torch.randint(2, (3, 3, 2, 2)).float(),
    "volume": normal(3, 1, 2, 2, 2),
    "volume_labels": torch.randint(2, (3, 1, 2, 2, 2)).float(),
    "embeddings": normal(8, 3),
    "identities": torch.tensor([7, 7, 7, 3, 3, 3, 3, 50]),
    "wide_embeddings": normal(10, 8) + 0.9,
    "two_classes": torch.arange(10) % 2,
}
CASES = []


def case(name, reference, output, target, class_dim=1, **options):
    x = T[output].double().requires_grad_()
    y = T[target].double() if T[target].is_floating_point() else T[target]
    arguments = {k: torch.tensor(v).double() if type(v) is list else v for k, v in options.items()}
    loss = reference(x.movedim(class_dim, 1) if class_dim != 1 else x, y, **arguments)
    loss.backward()
    inputs = {"kind": {name: options}, "output": output, "target": target, "class_dim": class_dim}
    CASES.append({**inputs, "expected": loss, "gradient": x.grad.flatten()})


WEIGHT = [0.5, 2.0, 1.0]
for target in ["classes", "some_ignored", "soft"]:
    case("cross_entropy", F.cross_entropy, "logits", target)
    case("cross_entropy", F.cross_entropy, "logits", target, weight=WEIGHT, label_smoothing=0.1)
case("cross_entropy", F.cross_entropy, "logits", "classes", ignore_index=1, reduction="mean")
case("cross_entropy", F.cross_entropy, "tokens", "token_classes", -1)
case("cross_entropy", F.cross_entropy, "tokens", "token_classes", 2, weight=WEIGHT)
case("cross_entropy", lambda x, y: F.cross_entropy(x, y[:, 0]), "image", "image_classes")
case("cross_entropy", F.cross_entropy, "image", "image_labels")
case("nll", F.nll_loss, "logits", "some_ignored", weight=WEIGHT)
case("nll", F.nll_loss, "tokens", "token_classes", 2)
case("bce", F.binary_cross_entropy, "probabilities", "labels", weight=WEIGHT)
case("bce", F.binary_cross_entropy, "saturated", "label")
with_logits = F.binary_cross_entropy_with_logits
case("bce_with_logits", with_logits, "logit", "label", pos_weight=[3.0])
case("bce_with_logits", with_logits, "logits", "soft", pos_weight=WEIGHT, weight=WEIGHT[::-1])
case(
    "bce_with_logits",
    lambda x, y, pos_weight: with_logits(x, y, pos_weight=pos_weight.view(3, 1, 1)),
    "image",
    "image_labels",
    pos_weight=WEIGHT,
)
case("mse", F.mse_loss, "logits", "values")
case("mse", F.mse_loss, "logit", "label")
case("l1", F.l1_loss, "image", "image_labels")
for options in [{}, {"beta": 2.5}, {"beta": 0.0}]:
    case("smooth_l1", F.smooth_l1_loss, "logits", "values", **options)
for options in [{}, {"delta": 2.5}]:
    case("huber", F.huber_loss, "logits", "values", **options)
case("kl_div", F.kl_div, "logits", "soft")
case("kl_div", F.kl_div, "logits", "soft", reduction="batchmean")
case("kl_div", F.kl_div, "logits", "values", reduction="batchmean", log_target=True)


def monai(module):
    def reference(x, y, **options):
        return module(**{"to_onehot_y": x.shape != y.shape, **options})(x, y)

    return reference


dice, focal = monai(DiceLoss), monai(FocalLoss)
for options in [
    {"to_onehot_y": True},
    {"include_background": False, "weight": [1.0, 3.0]},
    {"squared_pred": True, "smooth_nr": 0.0, "smooth_dr": 0.5},
    {"jaccard": True},
    {"batch": True},
]:
    case("dice", dice, "image", "image_classes", softmax=True, **options)
case("dice", dice, "image", "image_labels", sigmoid=True)
case("dice", dice, "volume", "volume_labels", sigmoid=True)
case("dice", dice, "volume_labels", "volume_labels", smooth_nr=1.0)
for options in [{}, {"alpha": 0.25, "gamma": 1.5}, {"alpha": WEIGHT}, {"weight": WEIGHT}]:
    case("focal", focal, "image", "image_labels", **options)
    case("focal", focal, "image", "image_classes", use_softmax=True, **options)
case("focal", focal, "image", "image_classes", use_softmax=True, include_background=False)
case("focal", focal, "logits", "labels", alpha=0.25)
case(
    "focal",
    lambda x, y, **_: F.cross_entropy(x, y) / 3,
    "logits",
    "classes",
    gamma=0.0,
    use_softmax=True,
)


def mine(x, y, miner, margin, p=2.0):
    """Plain loops over the miners' definitions."""

    def distance(a, b):
        return F.pairwise_distance(x[a], x[b], p).item()

    every = itertools.permutations(range(len(y)), 3)
    triplets = [(a, b, c) for a, b, c in every if y[a] == y[b] != y[c]]
    if miner == "semi_hard":
        return [(a, b, c) for a, b, c in triplets if 0 < distance(a, c) - distance(a, b) <= margin]
    if miner == "hard":
        groups = itertools.groupby(triplets, key=lambda triplet: triplet[0])
        return [max(g, key=lambda t: distance(a, t[1]) - distance(a, t[2])) for a, g in groups]
    return triplets


def triplet(x, y, miner="all", normalize=False, margin=1.0, p=2.0, **options):
    x = F.normalize(x) if normalize else x
    a, b, c = torch.tensor(mine(x, y, miner, margin, p)).T
    return F.triplet_margin_loss(x[a], x[b], x[c], margin, p, **options)


def contrastive(x, y, miner="all", margin=1.0, squared=False):
    pairs = set(itertools.permutations(range(len(y)), 2))
    if miner != "all":
        pairs = {(a, other) for a, *others in mine(x, y, miner, margin) for other in others}
    a, b = torch.tensor(sorted(pairs)).T
    signs = torch.where(y[a] == y[b], 1, -1)
    terms = F.hinge_embedding_loss(F.pairwise_distance(x[a], x[b]), signs, margin, reduction="none")
    return (terms.square() if squared else terms).mean()


for miner in ["all", "hard", "semi_hard"]:
    case("triplet_margin", triplet, "embeddings", "identities", miner=miner)
    case("contrastive", contrastive, "embeddings", "identities", miner=miner, margin=2.5)
case("triplet_margin", triplet, "embeddings", "identities", swap=True, p=1.0, eps=0.003)
case("triplet_margin", triplet, "embeddings", "identities", normalize=True, margin=0.2)
case("contrastive", contrastive, "embeddings", "identities", margin=2.0, squared=True)


def distance_weighted(x, y):
    """The mean and deviation of the loss when negatives are drawn as Wu et al. describe."""
    unit, size, means, variances, uniform = F.normalize(x), x.shape[1], [], [], []
    for a, b in itertools.permutations(range(len(y)), 2):
        if y[a] != y[b]:
            continue
        others = (y != y[a]).nonzero().flatten()
        d = (unit[others] - unit[a]).norm(dim=1)
        q = d.clamp_min(0.5) ** (size - 2) * (1 - d.clamp_min(0.5) ** 2 / 4) ** ((size - 3) / 2)
        odds = (d < 1.4) / q
        odds = odds / odds.sum() if odds.any() else torch.ones_like(d) / len(d)
        losses = F.triplet_margin_loss(x[[a]], x[[b]], x[others], reduction="none")
        means.append(odds @ losses)
        variances.append(odds @ (losses - means[-1]) ** 2)
        uniform.append(losses.mean())
    mean, deviation = sum(means) / len(means), math.sqrt(sum(variances)) / len(means)
    assert abs(sum(uniform) / len(uniform) - mean) > deviation, "the test must tell the two apart"
    return torch.tensor([mean, deviation])


T["drawn_mean_and_deviation"] = distance_weighted(T["wide_embeddings"], T["two_classes"])
write(__file__, T, CASES)
