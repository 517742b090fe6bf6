"""The models and datasets of the checks, in plain PyTorch: the host may have no other package."""

import os

import torch
from torch import nn
from torch.nn import functional


class Perceptron(nn.Module):
    """As the first-party `mlp`."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(64, 32), nn.Linear(32, 10)])
        draw = torch.Generator().manual_seed(0)
        for parameter in self.parameters():
            parameter.data.uniform_(-0.05, 0.05, generator=draw)

    def forward(self, x):
        return self.layers[1](self.layers[0](x).relu())


class Fragile(nn.Module):
    """With buffers and random draws. It raises in the training batch that FAIL_AT counts."""

    def __init__(self):
        super().__init__()
        layers = nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 10)
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        if "FAIL_AT" in os.environ and self.layers[1].num_batches_tracked == int(
            os.environ["FAIL_AT"]
        ):
            raise ValueError("as planned")
        return self.layers(x)


class Reader(nn.Module):
    """Reads a digit row by row."""

    def __init__(self, kind="LSTM", **options):
        super().__init__()
        self.rows = getattr(nn, kind)(8, 6, num_layers=2, dropout=0.5, **options)
        width = options.get("proj_size", 6) * (1 + self.rows.bidirectional)
        self.last = nn.Linear(width, 10)

    def forward(self, x):
        return self.last(self.rows(x.view(-1, 8, 8).transpose(0, 1))[0][-1])


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        first, second = convolution(inputs, width, 1), convolution(width, width, 3, stride)
        self.body = nn.Sequential(
            *first, nn.ReLU(True), *second, nn.ReLU(True), *convolution(width, 4 * width, 1)
        )
        is_same = stride == 1 and inputs == 4 * width
        self.skip = nn.Sequential(*[] if is_same else convolution(inputs, 4 * width, 1, stride))

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def convolution(inputs, outputs, side, stride=1):
    return [
        nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class ResNet50(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        layers, inputs = [*convolution(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], width
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                layers.append(Bottleneck(inputs, width << stage, 2 if stage and not block else 1))
                inputs = 4 * width << stage
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, x):
        return self.layers(x.permute(0, 3, 1, 2) / 255)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        wide = nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        self.perceptron = nn.Sequential(nn.LayerNorm(width), *wide)

    def forward(self, x):
        heads = self.attend(x).unflatten(2, (3, 12, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class Gpt2(nn.Module):
    def __init__(self, width=768, words=50304):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(1024, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(12)), nn.LayerNorm(width))
        nn.init.normal_(self.words.weight, std=0.02)

    def forward(self, x):
        hidden = self.blocks(self.words(x) + self.places.weight[: x.shape[1]])
        return functional.linear(hidden, self.words.weight)


class Noise(torch.utils.data.Dataset):
    """Takes turns through a few samples of whole numbers, so that reading costs next to nothing."""

    def __init__(self, length, shape, values, target_shape, classes):
        self.length = length
        self.inputs = torch.randint(values, [64, *shape]).to(
            torch.uint8 if len(shape) > 1 else torch.int64
        )
        self.targets = torch.randint(classes, [64, *target_shape])

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.inputs[index % 64], self.targets[index % 64]
