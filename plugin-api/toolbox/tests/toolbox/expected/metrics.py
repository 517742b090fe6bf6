"""Metrics, from scikit-learn, PyTorch and MONAI."""

import torch
import torch.nn.functional as F
from common import normal, write
from monai.metrics import DiceMetric, HausdorffDistanceMetric, MeanIoU
from sklearn import metrics as sk

torch.manual_seed(0)
N = 23
T = {
    "logits": normal(N, 4),
    "classes": torch.randint(4, (N,)),
    "three_classes": torch.randint(3, (N,)),
    "labels": torch.randint(2, (N, 4)).float(),
    # Whole numbers, so that many are tied.
    "logit": normal(N, 1, scale=2).round(),
    "two_logits": normal(N, 2),
    "label": torch.randint(2, (N,)),
    "probability": torch.rand(N).round(decimals=1),
    "values": normal(N, 4) * torch.tensor([1, 2, 3, 4]) + 1,
    "tokens": normal(5, 6, 3),
    "token_classes": (torch.randperm(30).view(5, 6) % 3).masked_fill(torch.rand(5, 6) < 0.3, -100),
}
# Classes 3 and 4 are never the target, and 4 is never predicted.
T["five_logits"] = torch.cat([T["logits"], torch.full((N, 1), -9.0)], 1)
T["one_hot"] = F.one_hot(T["classes"]).float()
T["sparse_labels"] = T["labels"] * torch.tensor([1, 1, 1, 0])
CASES = []


def case(name, expected, output, target, class_dim=1, **options):
    inputs = {"kind": {name: options}, "output": output, "target": target, "class_dim": class_dim}
    CASES.append({**inputs, "expected": expected})


COUNTING = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}
RANKING = {"auroc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
logits, classes, labels = T["logits"].double(), T["classes"], T["labels"]
best = logits.argmax(1)

for average in ["micro", "macro", "weighted"]:
    for output, target, predicted in [
        ("logits", "classes", best),
        ("five_logits", "three_classes", best),
        ("logits", "sparse_labels", logits > 0),
    ]:
        for name, reference in COUNTING.items():
            expected = reference(T[target], predicted, average=average, zero_division=0)
            case(name, expected, output, target, average=average)
    for name, reference in RANKING.items():
        expected = reference(T["one_hot"], logits.softmax(1), average=average)
        case(name, expected, "logits", "classes", average=average)
        case(name, reference(labels, logits, average=average), "logits", "labels", average=average)

case("accuracy", sk.accuracy_score(classes, best), "logits", "classes", num_classes=4)
case("accuracy", sk.accuracy_score(classes, best), "logits", "one_hot", task="multiclass")
case("accuracy", sk.balanced_accuracy_score(classes, best), "logits", "classes", average="macro")
case("accuracy", sk.top_k_accuracy_score(classes, logits, k=2), "logits", "classes", top_k=2)
case("accuracy", 1 - sk.hamming_loss(labels, logits > 0), "logits", "labels", num_labels=4)
case("accuracy", 1 - sk.hamming_loss(labels, logits > 0), "logits", "labels", average="macro")
case("f1", sk.f1_score(classes, best, average="macro"), "logits", "classes", task="multiclass")
case("f1", sk.f1_score(labels.flatten(), logits.flatten() > 0), "logits", "labels", task="binary")
expected = sk.recall_score(T["sparse_labels"], logits > 0, average="macro", zero_division=1)
case("recall", expected, "logits", "sparse_labels", zero_division=1.0)
# Labels that are never true have no curve.
expected = sk.roc_auc_score(labels[:, :3], logits[:, :3])
case("auroc", expected, "logits", "sparse_labels")

for output, chance, options in [
    ("logit", T["logit"].sigmoid().flatten(), {}),
    ("two_logits", T["two_logits"].softmax(1)[:, 1], {"task": "binary"}),
    ("probability", T["probability"], {"from_logits": False}),
]:
    for name, reference in {"accuracy": sk.accuracy_score, **COUNTING}.items():
        case(name, reference(T["label"], chance > 0.5), output, "label", **options)
    case("f1", sk.f1_score(T["label"], chance > 0.75), output, "label", threshold=0.75, **options)
    matrix = sk.confusion_matrix(T["label"], chance > 0.5)
    case("confusion_matrix", matrix, output, "label", **options)
    for name, reference in RANKING.items():
        case(name, reference(T["label"], chance), output, "label", **options)

for normalize in [None, "true", "pred", "all"]:
    matrix = sk.confusion_matrix(T["three_classes"], best, labels=range(5), normalize=normalize)
    case("confusion_matrix", matrix, "five_logits", "three_classes", normalize=normalize or "none")
matrix = sk.multilabel_confusion_matrix(labels, logits > 0).reshape(4, 4)
case("confusion_matrix", matrix, "logits", "labels")

kept = T["token_classes"] != -100
truth, scores = T["token_classes"][kept], T["tokens"][kept].double()
for name, expected in {
    "accuracy": sk.accuracy_score(truth, scores.argmax(1)),
    "f1": sk.f1_score(truth, scores.argmax(1), average="macro"),
    "confusion_matrix": sk.confusion_matrix(truth, scores.argmax(1)),
    "auroc": sk.roc_auc_score(truth, scores.softmax(1), multi_class="ovr"),
}.items():
    case(name, expected, "tokens", "token_classes", -1, ignore_index=-100)
case("perplexity", F.cross_entropy(scores, truth).exp(), "tokens", "token_classes", 2)
T["chances"] = logits.softmax(1).float()
expected = torch.tensor(sk.log_loss(classes, logits.softmax(1))).exp()
case("perplexity", expected, "chances", "classes", from_logits=False)

values = T["values"].double()
case("mae", sk.mean_absolute_error(values, logits), "logits", "values")
case("mse", sk.mean_squared_error(values, logits), "logits", "values")
case("mse", sk.mean_squared_error(values, logits) ** 0.5, "logits", "values", squared=False)
case("rmse", sk.root_mean_squared_error(T["probability"], T["logit"]), "logit", "probability")
case("r2", sk.r2_score(T["probability"], T["logit"]), "logit", "probability")
for multioutput in ["uniform_average", "variance_weighted"]:
    expected = sk.r2_score(values, logits, multioutput=multioutput)
    case("r2", expected, "logits", "values", multioutput=multioutput)


def blobs(*shape):
    """Smooth noise, whose regions have an inside as well as a surface."""
    coarse = torch.randn(*shape[:2], *[3] * (len(shape) - 2))
    mode = "bilinear" if len(shape) == 4 else "trilinear"
    return F.interpolate(coarse, shape[2:], mode=mode).mul(50).round()


def masks(output, target, module, name, spacing=None, **options):
    x, y = T[output], T[target]
    arguments = {k: v for k, v in options.items() if k != "task"}
    if x.shape[1] > 1 and options.get("task") != "multilabel":
        x = F.one_hot(x.argmax(1), x.shape[1]).movedim(-1, 1)
    if y.dim() < x.dim():
        y = F.one_hot(y, x.shape[1]).movedim(-1, 1)
    metric, extra = module(**arguments), {"spacing": spacing} if spacing else {}
    metric((x > 0).float(), y.float(), **extra)
    expected = metric.aggregate()
    expected = expected[None] if options.get("reduction") == "mean_batch" else expected.item()
    case(name, expected, output, target, **options, **extra)


T["image"], T["image_classes"] = blobs(4, 3, 9, 11), blobs(4, 3, 9, 11).argmax(1)
T["image_masks"] = (blobs(4, 3, 9, 11) > 0).long()
T["image_one_hot"] = F.one_hot(T["image_classes"]).movedim(-1, 1)
T["volume"], T["volume_mask"] = blobs(3, 1, 6, 7, 8) - 10, (blobs(3, 1, 6, 7, 8) > 10).long()
# Empty on both sides, in the prediction only, in the target only, and in neither.
T["gaps"], T["gaps_mask"] = blobs(4, 1, 5, 6), (blobs(4, 1, 5, 6) > 0).long()
T["gaps"][:2], T["gaps_mask"][::2] = -1, 0

for name, module in {"dice": DiceMetric, "iou": MeanIoU}.items():
    masks("image", "image_classes", module, name)
    masks("image", "image_classes", module, name, include_background=False, reduction="mean_batch")
    masks("image", "image_one_hot", module, name, task="multiclass", include_background=False)
    masks("image", "image_masks", module, name, task="multilabel")
    masks("volume", "volume_mask", module, name)
    masks("gaps", "gaps_mask", module, name)
    masks("gaps", "gaps_mask", module, name, ignore_empty=False)
hausdorff = HausdorffDistanceMetric, "hausdorff"
for options in [{}, {"percentile": 95.0}, {"directed": True, "percentile": 60.0}]:
    masks("image", "image_classes", *hausdorff, **options)
    masks("volume", "volume_mask", *hausdorff, [2.5, 0.7, 1.0], **options)
masks("image", "image_classes", *hausdorff, 0.5, include_background=True, reduction="mean_batch")
masks("image", "image_masks", *hausdorff, [3.0, 1.0], task="multilabel")
masks("gaps", "gaps_mask", *hausdorff)
full = HausdorffDistanceMetric()((T["gaps"][3:] > 0).float(), T["gaps_mask"][3:]).item()
case("hausdorff", full, "gaps", "gaps_mask", on_empty="skip")
case("hausdorff", (full + 2 * (4**2 + 5**2) ** 0.5) / 3, "gaps", "gaps_mask", on_empty="diagonal")
write(__file__, T, CASES)
