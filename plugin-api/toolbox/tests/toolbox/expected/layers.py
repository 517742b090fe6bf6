"""How PyTorch's layers start and what they compute, and MONAI's sliding window."""

import copy

import torch
from common import normal, write
from monai.inferers import sliding_window_inference
from torch import nn

torch.manual_seed(1)
T = {
    "rows": normal(3, 4),
    "line": normal(2, 4, 5),
    "image": normal(2, 4, 3, 3),
    "volume": normal(1, 4, 2, 2, 2),
    "indices": torch.tensor([[0, 4], [2, 2]]),
}
for name, (build, source) in {
    "linear": (lambda: nn.Linear(4, 2), "rows"),
    "linear_without_bias": (lambda: nn.Linear(4, 2, bias=False), "line_last"),
    "conv1d": (lambda: nn.Conv1d(4, 2, 2, stride=2, padding=1, dilation=3, groups=2), "line"),
    "conv2d": (lambda: nn.Conv2d(4, 2, (3, 2), padding=1, bias=False), "image"),
    "conv3d": (lambda: nn.Conv3d(4, 2, (2, 1, 2)), "volume"),
    "transpose1d": (lambda: nn.ConvTranspose1d(4, 2, 2, 2, 1, 1, groups=2, dilation=3), "line"),
    "transpose2d": (lambda: nn.ConvTranspose2d(4, 1, (1, 2)), "image"),
    "transpose3d": (lambda: nn.ConvTranspose3d(4, 1, 2), "volume"),
    "batch_norm1d": (lambda: nn.BatchNorm1d(4), "rows"),
    "batch_norm3d": (lambda: nn.BatchNorm3d(4), "volume"),
    "layer_norm": (lambda: nn.LayerNorm([4, 5]), "line"),
    "group_norm": (lambda: nn.GroupNorm(2, 4), "image"),
    "embedding": (lambda: nn.Embedding(5, 4), "indices"),
    "padded_embedding": (lambda: nn.Embedding(5, 4, padding_idx=-1), "indices"),
}.items():
    torch.manual_seed(0)
    layer = build()
    x = T["line"].mT if source == "line_last" else T[source]
    T[f"{name}/train"] = layer(x)
    # In single precision its sums cancel, and the rest depends on the processor.
    precise = copy.deepcopy(layer).double()
    (precise(x.double() if x.is_floating_point() else x).flatten().cumsum(0) ** 2).mean().backward()
    T[f"{name}/gradient"] = precise.weight.grad
    T[f"{name}/eval"] = layer.eval()(x)
    T.update({f"{name}/state/{key}": value for key, value in layer.state_dict().items()})


def network(patch):
    """Depends on where the window lies, and changes the number of channels."""
    return torch.cat([patch.cumsum(-1), patch.cumsum(2)], 1)


T["scan2d"], T["scan3d"] = normal(2, 1, 7, 9), normal(1, 1, 2, 5, 6)
T["windows2d"] = sliding_window_inference(T["scan2d"], (4, 5), 1, network)
T["windows3d"] = sliding_window_inference(T["scan3d"], (5, 3, 4), 4, network, overlap=0.5)
write(__file__, T, [])
